"""The models that are quantised, and the text that they are calibrated on."""

import json
import re
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from huggingface_hub import snapshot_download
from libraries import tokenizer_of
from safetensors.torch import load_file, save_file

# name: (repository, the layers kept, or None for all)
REAL = {
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M-Instruct", None),
    "smollm2-360m-cut": ("HuggingFaceTB/SmolLM2-360M-Instruct", [0, 1, 2, 3, 30, 31]),
    "pythia-160m": ("EleutherAI/pythia-160m", None),
    "gpt2": ("openai-community/gpt2", None),
    "distilgpt2": ("distilbert/distilgpt2", None),
}
SMALL = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"vocab_size": 128, "max_position_embeddings": 512, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 32}
LEAST = GROUPED | {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 32}
LEAST |= {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
TOWER |= {"image_size": 8, "patch_size": 2, "vision_use_head": False}
RANDOM = {
    "least": ("LlamaForCausalLM", LEAST),
    "ragged": ("LlamaForCausalLM", LEAST | {"hidden_size": 40, "intermediate_size": 52, "head_dim": 20}),
    "llama-mha": ("LlamaForCausalLM", SMALL),
    "qwen2-mha": ("Qwen2ForCausalLM", SMALL | {"num_key_value_heads": 4}),
    "qwen3": ("Qwen3ForCausalLM", GROUPED),
    "phi3": ("Phi3ForCausalLM", SMALL | {"original_max_position_embeddings": 512}),
    "gemma2": ("Gemma2ForCausalLM", GROUPED),
    "qwen3-moe": (
        "Qwen3MoeForCausalLM",
        GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    ),
    "olmoe": ("OlmoeForCausalLM", SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}),
    "mixtral": ("MixtralForCausalLM", GROUPED | {"num_local_experts": 4, "intermediate_size": 64}),
    "gpt-neox": ("GPTNeoXForCausalLM", SMALL),
    "gemma3-vision": (
        "Gemma3ForConditionalGeneration",
        {"text_config": GROUPED, "vision_config": TOWER, "mm_tokens_per_image": 4, "image_token_index": 3},
    ),
}


def download(out, repository, layers):
    wanted = ["*.json", "*.txt", "*.jinja", "model.safetensors"]
    cached = Path(snapshot_download(repository, allow_patterns=wanted, ignore_patterns=["*/*"]))
    shutil.copytree(cached, out)
    if layers is None:
        return
    kept = {}
    for name, tensor in load_file(cached / "model.safetensors").items():
        if not (found := re.search(r"layers\.(\d+)\.", name)):
            kept[name] = tensor
        elif int(found[1]) in layers:
            kept[name.replace(found[0], f"layers.{layers.index(int(found[1]))}.")] = tensor
    save_file(kept, out / "model.safetensors", {"format": "pt"})
    config = json.loads((out / "config.json").read_text()) | {"num_hidden_layers": len(layers)}
    (out / "config.json").write_text(json.dumps(config, indent=2))


@torch.no_grad()
def invent(out, architecture, settings):
    """Uneven norms and a few loud channels, as trained models have, so that smoothing has work to do."""
    torch.manual_seed(0)
    cls = getattr(transformers, architecture)
    model = cls(cls.config_class(**settings))
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif weight.ndim == 1:
            gain = (0.3 * torch.randn_like(weight)).exp()
            gain[torch.randperm(len(gain))[:2]] *= 4
            weight.add_(gain - 1)  # a norm starts at 0 where the model adds 1 to it
        else:
            weight.normal_(0, 0.6 * weight.shape[-1] ** -0.5)
            weight.mul_((0.3 * torch.randn(*weight.shape[:-1], 1)).exp())
            weight[..., torch.randperm(weight.shape[-1])[:2]] *= 3
    model.to(torch.bfloat16).save_pretrained(out)


def make(name, out):
    if name in REAL:
        download(out, *REAL[name])
    else:
        invent(out, *RANDOM[name])


def sample(source, rows, length, seed=0):
    """Passages of Python's reference manual, or random ids for a model without a tokenizer."""
    random = torch.Generator().manual_seed(seed)
    if not (tokenizer := tokenizer_of(source)):
        size = transformers.AutoConfig.from_pretrained(source).get_text_config().vocab_size
        return torch.randint(4, size, (rows, length), generator=random)
    ids = torch.tensor(tokenizer("\n".join(topics.values()), verbose=False).input_ids)
    starts = torch.randint(len(ids) - length, (rows,), generator=random)
    return torch.stack([ids[start : start + length] for start in starts])
