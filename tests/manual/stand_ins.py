"""The tiny checkpoints that take the place of the names in documented commands."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

import weightsmith
from manual.pages import ROOT

GOLDEN, TRAINED = ROOT / "golden", ROOT / "tests/training/cases"
LLAMA = GOLDEN / "gguf/llama-256"
MODEL = LLAMA / "source"
"""It has a tokenizer, and rows that every quantiser takes."""
HUB_IDS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2")
"""A folder of that name goes before the hub. `make docs-check` makes none, and so downloads the real model."""


def converted(source=MODEL, manifest=True, **options):
    def make(path):
        out = weightsmith.convert(source, path, **options).out
        if not manifest:
            (out / "weightsmith.json").unlink()

    return make


def tiny_gpt2(folder, published=True):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 40, "vocab_size": 101}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=100, eos_token_id=100))
    for parameter in model.parameters():  # biases start at zero, which would hide a fault in them
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if published:
        tensors = {name: value.clone() for name, value in model.transformer.state_dict().items()}
        tensors |= {f"h.{i}.attn.bias": torch.ones(1, 1, 40, 40).tril() for i in range(2)}
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return model


def tiny_whisper(folder):
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    torch.manual_seed(0)
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in halves.items()}
    sizes |= {"d_model": 16, "vocab_size": 50, "num_mel_bins": 8, "max_source_positions": 12}
    ids = {f"{kind}_token_id": 1 for kind in ("pad", "bos", "eos", "decoder_start")}
    config = WhisperConfig(**sizes, **ids, max_target_positions=16, begin_suppress_tokens=None)
    WhisperForConditionalGeneration(config).save_pretrained(folder)


def adapter_that_names_its_base(folder):
    file = shutil.copytree(TRAINED / "lora-plain/source", folder) / "adapter_config.json"
    settings = json.loads(file.read_bytes()) | {"base_model_name_or_path": str(TRAINED / "lora-plain/base")}
    file.write_text(json.dumps(settings))


def release_list(path):
    path.write_text(json.dumps({"format": 1, "cases": [{"source": str(MODEL)}]}))


STAND_INS = {
    **dict.fromkeys(("SRC", "my-model", "my-copy", "original", "checkpoints/chat", *HUB_IDS[:2]), MODEL),
    "big-model": GOLDEN / "qwen3-moe/source",
    "openai-community/gpt2": tiny_gpt2,
    **dict.fromkeys(("my-whisper", "openai/whisper-tiny"), tiny_whisper),
    # What trainers saved.
    **dict.fromkeys(("global_step_900/actor", "run/global_step_900/actor"), TRAINED / "verl-fsdp2/source"),
    "checkpoint-500": TRAINED / "zero3/source",
    "megatron-run": TRAINED / "megatron-qwen3-tp2/source",
    "checkpoints/iter_0010000": TRAINED / "megatron-qwen3-tp2/source/iter_0000010",
    "their-export": TRAINED / "megatron-qwen3-tp2/expected",
    "Llama-3.1-8B": TRAINED / "meta-llama3/source",
    "meta-llama/Llama-3.1-8B": TRAINED / "meta-llama3/expected",
    **dict.fromkeys(("titan-step-1000", "outputs/checkpoint/step-1000"), TRAINED / "titan-llama3/source"),
    **dict.fromkeys(("titan-config.json", "config.json"), TRAINED / "titan-llama3/expected/config.json"),
    "trainer-checkpoint": TRAINED / "trainer-fsdp2/source",
    "trainer-config.json": TRAINED / "trainer-fsdp2/expected/config.json",
    "my-adapter": adapter_that_names_its_base,
    "BASE": TRAINED / "lora-plain/base",
    "their-merge": TRAINED / "lora-plain/expected",
    # Copies of MODEL, and its goldens.
    **dict.fromkeys(("out", "converted"), converted()),
    "theirs": converted(manifest=False),
    "THEIR_FOLDER": converted(manifest=False, to="mlx", quantize="affine8"),
    **dict.fromkeys(("model.gguf", "model-bf16.gguf"), converted()),
    "model-Q4_K_M.gguf": LLAMA / "Q4_K_M.gguf",
    **dict.fromkeys(("logits.safetensors", "model.golden.safetensors"), LLAMA / "expected.safetensors"),
    "release.yaml": release_list,
    # Quantised copies of another.
    "model": GOLDEN / "quantized/source",
    "model-GPTQ": GOLDEN / "quantized/gptq-autoround",
    "model-AWQ": GOLDEN / "quantized/awq-gemm-autoround",
}
"""By name: a file or folder to copy, or a function that makes it at the path that it is given."""
IN_THE_REPOSITORY = ("examples", "golden", "tests", "recipes")


def provide(name):
    """Makes `name` in the current folder, if it is a stand-in's or the repository's, and is not there yet."""
    path = Path(name)
    if name not in STAND_INS and name.partition("/")[0] in IN_THE_REPOSITORY and (ROOT / name).exists():
        path = path.parent if (ROOT / name).is_file() else path  # A file may need its neighbours.
        if not path.exists():
            shutil.copytree(ROOT / path, path)
    if name not in STAND_INS or path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(origin := STAND_INS[name]):
        origin(path)
    else:
        (shutil.copytree if origin.is_dir() else shutil.copy)(origin, path)
