"""Makes quantised copies of real and tiny models with the real quantisers, on a CPU.

    python benchmarks/quantized/copies.py OUT [SET | SET/NAME ...]

Run it with the quantisers' own Python. It writes OUT/SET/NAME, a link NAME.source, and NAME.json with the copy's
KL from its source. Copies that exist are skipped.

tuning     the copies that the verifier's limits were set on
held-out   other models and settings, which took no part in that
broken     copies that a quantiser got wrong by itself, with its default settings
variants   one very small copy of each rarer layout, with digests of its library's own decoded values
"""

import argparse
import json
import shutil
import time
from functools import partial
from pathlib import Path

import decoding
import sources
import torch
from libraries import auto_round, bitsandbytes, llm_compressor, modelopt, multiply_in_float32


def ct(scheme, **settings):
    return partial(llm_compressor, scheme=scheme, **settings)


def bnb(kind, double=False, **settings):
    return partial(
        bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=double, **settings
    )


def rounded(form, bits, group_size, iters=10, **settings):
    return partial(auto_round, form=form, bits=bits, group_size=group_size, iters=iters, **settings)


INT8 = partial(bitsandbytes, load_in_8bit=True)
MODELOPT_FP8 = partial(modelopt, preset="FP8_DEFAULT_CFG")
MODELOPT_NVFP4 = partial(modelopt, preset="NVFP4_DEFAULT_CFG")
FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}
PER_ROW = {"strategy": "channel", "group_size": None}
SMOOTH = {"smoothing_strength": 0.8}
IN_ORDER = {"actorder": None}
# llm-compressor's own patterns for Gemma 3 also match the vision tower, and it stops.
TEXT_ONLY = [
    {"smooth_layer": f"re:.*language_model.*{first}$", "balance_layers": [f"re:.*language_model.*{then}$"]}
    for first, then in (("pre_feedforward_layernorm", "(gate|up)_proj"), ("up_proj", "down_proj"))
]

# set: {source: {name: quantiser}}
COPIES = {
    "tuning": {
        "smollm2-135m": {
            "w4a16-rtn": ct("W4A16", group_size=64),
            "fp8-dynamic": ct("FP8_DYNAMIC"),
            "nf4-double": bnb("nf4", double=True),
            "w4a16-gptq": ct("W4A16", group_size=64, gptq={}),
            "w8a8-smooth-gptq": ct("W8A8", smooth=SMOOTH, gptq={}),
            "w4a16-awq-asym": ct("W4A16_ASYM", group_size=64, awq={"n_grid": 10}),
            "autoround-gptq": rounded("auto_gptq", 4, 64),
        },
        "gpt2": {"nf4": bnb("nf4")},
        "olmoe": {"rtn": ct("W4A16", group_size=32), "gptq": ct("W4A16", group_size=32, gptq={})},
    },
    "variants": {
        "least": {
            "gptq-8bit": rounded("auto_gptq", 8, 32),
            "gptq-3bit": rounded("auto_gptq", 3, 32),
            "gptq-2bit": rounded("auto_gptq", 2, 32),
            "gptq-4bit-asym": rounded("auto_gptq", 4, 32, sym=False),
            "gptq-4bit-channel": rounded("auto_gptq", 4, -1),
            "ct-w8a16": ct("W8A16", group_size=32),
            "ct-w8a16-asym": ct("W8A16", group_size=32, symmetric=False),
            "ct-w6a16": ct("W6A16", group_size=32),
            "ct-w5a16-asym": ct("W5A16", group_size=32, symmetric=False),
            "ct-w3a16": ct("W3A16", group_size=32),
            "ct-w2a16": ct("W2A16", group_size=32),
            "ct-w4a16-channel-asym": ct("W4A16_ASYM", **PER_ROW),
            "ct-w4a8": ct("W4A8", group_size=32),
            "ct-int8-asym": ct("W8A8", symmetric=False),
            "ct-fp8-block": ct("FP8_BLOCK", block_structure=[32, 32]),
            "ct-fp8-static-cache": ct("FP8", cache=FP8_CACHE),
            "ct-nvfp4": ct("NVFP4"),
            "ct-mxfp4": ct("MXFP4A16"),
            "modelopt-nvfp4": MODELOPT_NVFP4,
            "bnb-fp4": bnb("fp4"),
            "bnb-int8": INT8,
            "bnb-nf4-storage-bf16": bnb("nf4", bnb_4bit_quant_storage="bfloat16"),
        },
        "ragged": {"bnb-nf4": bnb("nf4", double=True)},
    },
    "held-out": {
        "llama-mha": {
            "awq": ct("W4A16_ASYM", group_size=32, awq={}),
            "awq-gptq": ct("W4A16", group_size=32, awq={}, gptq={}),
            "autoround-200": rounded("auto_gptq", 4, 32, iters=200),
        },
        "qwen2-mha": {"awq": ct("W4A16_ASYM", group_size=32, awq={}), "smooth": ct("W8A8", smooth=SMOOTH)},
        "qwen3": {"awq": ct("W4A16", group_size=32, awq={}), "nvfp4-gptq": ct("NVFP4", gptq={})},
        "phi3": {"awq": ct("W4A16_ASYM", group_size=32, awq={}), "smooth-gptq": ct("W8A8", smooth=SMOOTH, gptq={})},
        "gemma2": {"awq": ct("W4A16_ASYM", group_size=32, awq={})},
        "qwen3-moe": {
            "awq": ct("W4A16_ASYM", group_size=32, awq={}),
            "gptq": ct("W4A16", group_size=32, gptq={}),
            "smooth": ct("W8A8", smooth=SMOOTH),
        },
        "gpt-neox": {"gptq": ct("W4A16", group_size=32, gptq={})},
        "gemma3-vision": {
            "awq": ct("W4A16", group_size=32, awq={"mappings": TEXT_ONLY}),
            "gptq": ct("W4A16", group_size=32, gptq={}),
        },
        "smollm2-360m-cut": {
            "w4a16-mse": ct("W4A16", group_size=64, observer="mse"),
            "smooth": ct("W8A8", smooth={"smoothing_strength": 0.5}),
            "nvfp4": ct("NVFP4"),
            "mxfp4": ct("MXFP4A16"),
            "fp8-static-cache": ct("FP8", cache=FP8_CACHE),
            "modelopt-fp8": MODELOPT_FP8,
            "modelopt-nvfp4": MODELOPT_NVFP4,
            "fp4": bnb("fp4", double=True),
            "w3a16-gptq": ct("W3A16", group_size=32, gptq=IN_ORDER),
            "w4a16-gptq-channel": ct("W4A16", gptq={}, **PER_ROW),
            "awq": ct("W4A16", group_size=32, awq={}),
            "autoround-awq": rounded("auto_awq", 4, 64, sym=False),
            "autoround-2bit": rounded("auto_gptq", 2, 32),
        },
        "pythia-160m": {
            "fp8-block": ct("FP8_BLOCK"),
            "nf4": bnb("nf4"),
            "int8": INT8,
            "w8a16-gptq": ct("W8A16", gptq=IN_ORDER),
            "w4a16-gptq-actorder": ct("W4A16_ASYM", gptq={"actorder": "weight"}),
        },
        "distilgpt2": {"fp4": bnb("fp4"), "int8": INT8},
    },
    "broken": {
        # SmoothQuant rescales a norm that gate and up do not read.
        "gemma2": {"smooth": ct("W8A8", smooth=SMOOTH)},
        # The experts get names that transformers does not load.
        "mixtral": {"fp8-dynamic": ct("FP8_DYNAMIC")},
    },
}


def atomically(out, write):
    """An interrupted run leaves nothing that the next one would skip."""
    if out.exists():
        return
    unfinished = out.with_name(f".{out.name}")
    shutil.rmtree(unfinished, ignore_errors=True)
    out.parent.mkdir(parents=True, exist_ok=True)
    write(unfinished)
    unfinished.rename(out)


def make(root, copy, model, quantiser):
    source, started = root / "sources" / model, time.process_time()
    atomically(source, partial(sources.make, model))
    torch.manual_seed(0)
    atomically(copy, lambda out: quantiser(source, out, sources.sample(source, 8, 256)))
    link = copy.with_name(f"{copy.name}.source")
    link.unlink(missing_ok=True)
    link.symlink_to(Path("..", "sources", model))
    decoded, plain = decoding.decode(copy, source)
    if copy.parent.name == "variants":
        (copy / "decoded.json").write_text(json.dumps(decoding.digests(decoded), indent=1))
    kl = decoding.divergence(decoded, plain, source, sources.sample(source, 1, 128, seed=1))
    copy.with_name(f"{copy.name}.json").write_text(json.dumps({"kl": kl}))
    print(f"made {copy.relative_to(root)}: KL {kl:.2g}, {time.process_time() - started:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=list(COPIES))
    options = parser.parse_args()
    known = {
        f"{group}/{model}-{name}": (model, quantiser)
        for group, models in COPIES.items()
        for model, quantisers in models.items()
        for name, quantiser in quantisers.items()
    }
    if unknown := set(options.names) - {*known, *COPIES}:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join([*COPIES, *known])}")
    multiply_in_float32()
    for wanted in options.names:
        for name, recipe in known.items():
            if wanted in (name, name.partition("/")[0]) and not (options.out / f"{name}.json").exists():
                make(options.out.resolve(), options.out.resolve() / name, *recipe)


if __name__ == "__main__":
    main()
