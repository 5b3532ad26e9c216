"""Times `verify` beside transformers loading the model in float32 and running it once.

    python benchmarks/verify.py [llama] [moe] [whole] [weights] [other] [deep] [quantized] [cold] [large] [--repeats N]

llama   1.1B parameters, with our golden and with one of logits alone
moe     a Qwen3-MoE of 2 GB
whole   `convert --verify` on those two, with transformers as the oracle
weights `verify --source --weights-only` on the 1.1B model
other   a Granite of 1.1B, which transformers' code runs; then with a larger vocabulary
deep    that Granite with ten times the layers (20 GB)
quantized   a 4-bit copy of the 1.1B model against its source, beside a plain copy against the same
cold    the 1.1B model read from disk, to show that reading overlaps computing
large   a 30 GB Llama, and two shallower ones to show that time is linear in depth (needs 31 GB of disk)
"""

import argparse
import json
import sys

from harness import WEIGHTSMITH, compare, evict, judge, measure, reading, remove, report, scratch, size_of, synth

LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16", "rms_norm_eps": 1e-5}
TINY_LLAMA = LLAMA | {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "vocab_size": 32000}
TINY_LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 4}
LLAMA_8B = LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8}
MOE = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "dtype": "bfloat16", "vocab_size": 32000}
MOE |= {"hidden_size": 2048, "num_hidden_layers": 3, "num_attention_heads": 32, "num_key_value_heads": 4}
MOE |= {"head_dim": 128, "num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 768}

# Arguments: the model, the token count, the device, and optionally a file to save the logits to.
PEER = """
import sys, torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM
folder, count, device, *file = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device)
ids = torch.randint(32000, (1, int(count)), generator=torch.Generator().manual_seed(0))
with torch.no_grad():
    logits = model(ids.to(device), use_cache=False).logits.cpu()
if file:
    save_file({"input_ids": ids, "logits": logits}, file[0])
"""


def prepare(config, work, tokens):
    """(source, its conversion, our golden)"""
    source, out, golden = synth(config, work / "source"), work / "out", work / "golden.safetensors"
    measure([*WEIGHTSMITH, "convert", source, out, "--overwrite"])
    measure([*WEIGHTSMITH, "golden", "record", source, golden, "--tokens", tokens])
    print(f"  {size_of(out) / 1e9:.1f} GB; golden {golden.stat().st_size / 1e6:.1f} MB")
    return source, out, golden


def verifying(folder, golden, device="cpu"):
    return [*WEIGHTSMITH, "verify", folder, "--golden", golden, "--device", device]


def peer(source, tokens, device="cpu"):
    return [sys.executable, "-c", PEER, source, tokens, device]


def cached(source, out):
    """Ahead of each run, as a machine may drop what has not been read for a while."""
    return lambda label: measure(reading(source if label == "transformers" else out))


def llama(work, repeats):
    source, out, golden = prepare(TINY_LLAMA, work, 256)
    measure([*peer(source, 256), work / "logits.safetensors"])
    ours = {"our golden": verifying(out, golden), "logits only": verifying(out, work / "logits.safetensors")}
    results = compare(ours | {"transformers": peer(source, 256)}, repeats, cached(source, out))
    for label, most in (("our golden", 0.5), ("logits only", 0.7)):
        judge(f"{label} / transformers", results[label].seconds / results["transformers"].seconds, most)
        judge(f"{label}, peak memory", results[label].mebibytes, 600, "MiB")


def moe(work, repeats):
    source, out, golden = prepare(MOE, work, 256)
    results = compare(
        {"verify": verifying(out, golden), "transformers": peer(source, 256)}, repeats, cached(source, out)
    )
    judge("verify / transformers", results["verify"].seconds / results["transformers"].seconds, 0.7)


def whole(work, repeats):
    for config in (TINY_LLAMA, MOE):
        source = synth(config, work / "source")
        commands = {"convert --verify": [*WEIGHTSMITH, "convert", source, work / "out", "--verify", "--overwrite"]}
        results = compare(commands | {"transformers": peer(source, 256)}, min(repeats, 3), cached(source, source))
        ours, name = results["convert --verify"], config["model_type"]
        judge(f"{name}: convert --verify / transformers", ours.seconds / results["transformers"].seconds, 1.4)
        judge(f"{name}: peak memory", ours.mebibytes, 900, "MiB")


def weights(work, repeats):
    source, out = synth(TINY_LLAMA, work / "source"), work / "out"
    measure([*WEIGHTSMITH, "convert", source, out])
    commands = {"--weights-only": [*WEIGHTSMITH, "verify", out, "--source", source, "--weights-only"]}
    commands |= {"importing torch": [sys.executable, "-c", "import torch"], "transformers": peer(source, 256)}
    results = compare(commands, repeats, lambda label: measure([*reading(source), *reading(out)[1:]]))
    ours = results["--weights-only"]
    judge("--weights-only / transformers", ours.seconds / results["transformers"].seconds, 0.2)
    judge("peak memory", ours.mebibytes, 500, "MiB")


def granite(work, **sizes):
    """(the model, our golden). Its tensors are a Llama's, and its equations are not."""
    source, golden = synth(TINY_LLAMA | sizes, work / "source"), work / "golden.safetensors"
    own = {"architectures": ["GraniteForCausalLM"], "model_type": "granite", "logits_scaling": 8.0}
    own |= {"attention_multiplier": 1 / 64, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
    (source / "config.json").write_text(json.dumps(TINY_LLAMA | sizes | own))
    (source / "weightsmith.json").unlink(missing_ok=True)
    recording = measure([*WEIGHTSMITH, "golden", "record", source, golden, "--tokens", 256])
    print(f"  {size_of(source) / 1e9:.1f} GB; golden {golden.stat().st_size / 1e6:.1f} MB, recorded in {recording}")
    return source, golden


def other(work, repeats):
    source, golden = granite(work)
    commands = {"verify": verifying(source, golden), "transformers": peer(source, 256)}
    results = compare(commands, repeats, cached(source, source))
    judge("verify / transformers", results["verify"].seconds / results["transformers"].seconds, 0.9)
    judge("peak memory", results["verify"].mebibytes, 900, "MiB")
    remove(source)
    granite_memory(work, 900, vocab_size=262144)


def deep(work, repeats):
    granite_memory(work, 1228, num_hidden_layers=220)


def granite_memory(work, most, **sizes):
    found = measure(verifying(*granite(work, **sizes)))
    judge(f"peak memory with {sizes} ({found.seconds:.0f} s)", found.mebibytes, most, "MiB")


def quantized(work, repeats):
    source = synth(TINY_LLAMA, work / "source")
    copies = {"plain": ["--to", "hf"], "4-bit": ["--to", "mlx", "--quantize", "affine4"]}
    for label, options in copies.items():
        measure([*WEIGHTSMITH, "convert", source, work / label, *options])
    commands = {label: [*WEIGHTSMITH, "verify", work / label, "--source", source] for label in copies}
    results = compare(commands, min(repeats, 3), lambda label: measure([*reading(source), *reading(work / label)[1:]]))
    judge("4-bit / plain", results["4-bit"].seconds / results["plain"].seconds, 1.5)
    judge("4-bit, peak memory", results["4-bit"].mebibytes, 900, "MiB")


def cold(work, repeats):
    _, out, golden = prepare(TINY_LLAMA, work, 256)
    commands = {"cached": verifying(out, golden), "from disk": verifying(out, golden), "reading alone": reading(out)}
    results = compare(
        commands, min(repeats, 3), lambda label: measure(reading(out)) if label == "cached" else evict(out)
    )
    report("from disk / cached", results["from disk"].seconds / results["cached"].seconds)


def large(work, repeats):
    """Every depth is read from disk, as the deepest must be. One copy at a time fits there, so none is converted."""
    results = {}
    for layers in (4, 16, 64):
        source, golden = synth(LLAMA_8B | {"num_hidden_layers": layers}, work / "source"), work / "golden.safetensors"
        measure([*WEIGHTSMITH, "golden", "record", source, golden, "--oracle", "reference", "--tokens", 256])
        print(f"  {size_of(source) / 1e9:.1f} GB; golden {golden.stat().st_size / 1e6:.1f} MB")
        results |= compare({layers: verifying(source, golden)}, min(repeats, 3), lambda _: evict(work / "source"))
        remove(source)
    judge("peak memory at 64 layers", results[64].mebibytes, 1536, "MiB")
    early, late = (results[16].seconds - results[4].seconds) / 12, (results[64].seconds - results[16].seconds) / 48
    judge(f"a layer past 16 ({late:.2f} s) / a layer up to 16 ({early:.2f} s)", late / early, 1.2)


PARTS = {part.__name__: part for part in (llama, moe, whole, weights, other, deep, quantized, cold, large)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    for name in options.parts or PARTS:
        print(f"\n## {name}", flush=True)
        with scratch() as work:
            PARTS[name](work, options.repeats)


if __name__ == "__main__":
    main()
