"""What the `hf` and `vllm` layouts do to every family."""

import re
from dataclasses import replace

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding, Buffer, Stored
from weightsmith.reference.blocks import EMBEDDING, HEAD

GATE, UP, DOWN = (f"experts.{{e}}.{part}_proj.weight" for part in ("gate", "up", "down"))
SHARED_EXPERT = "experts._shared_experts._layer"

_BUFFERS = [Buffer(f"_{name}_scale", (), 1.0, ("F32",)) for name in ("q", "k", "v", "prob")]
_QUANTIZED_BUFFERS = {
    "fp8": [Buffer(f"{name}_scale", (), -1.0) for name in ("q", "k", "v", "prob")],
    "compressed-tensors": [
        Buffer("q_scale", (1,), -1.0),
        Buffer("k_scale", (1,), 1.0),
        Buffer("v_scale", (1,), 1.0),
        *(Buffer(f"{name}_zero_point", (1,), 0.0) for name in "qkv"),
    ],
}


def is_tied(binding: Binding) -> bool:
    return bool(binding.config.used.get("tie_word_embeddings"))


def published(binding: Binding) -> None:
    """What loaders tolerate in any checkpoint: saved tables, a trainer's state, a tied head stored twice."""
    binding.ignore(r"(optimizers?|optimizer_states|lr_schedulers?|train_state|dataloader|ema)\..*")
    binding.ignore(r".*\.rotary_emb\.(inv_freq|original_inv_freq|cos_cached|sin_cached)")
    if is_tied(binding):
        binding.tie(EMBEDDING, HEAD)


def ignore_layers(binding: Binding, layers: range) -> None:
    if layers:
        binding.ignore(rf"model\.layers\.({'|'.join(map(str, layers))})\..*")


def packed_experts(binding: Binding, forms: dict[str, tuple[str, ...]], default: bool) -> None:
    """Bind the packed form in each layer that has it. `default` decides where a layer has neither form."""
    separate = {found[1] for name in binding.headers if (found := re.match(r"(.*\.)experts\.\d+\.", name))}
    for prefix in binding.prefixes(GATE):
        if prefix not in separate and (default or any(prefix + name in binding.headers for name in forms)):
            for name, parts in forms.items():
                binding.put(Stored(prefix + name, tuple(binding.model.weights[prefix + p] for p in parts)))


def fuse_projections(binding: Binding, attention: str = "self_attn") -> None:
    for kind in ("weight", "bias"):
        binding.store(f"{attention}.qkv_proj.{kind}", *(f"{attention}.{p}_proj.{kind}" for p in "qkv"))
        binding.store(f"mlp.gate_up_proj.{kind}", f"mlp.gate_proj.{kind}", f"mlp.up_proj.{kind}")


def shared_expert(binding: Binding, published_as: str, under: str) -> None:
    """vLLM keeps the alias that sorts first, which is inside the routed experts' module."""
    at = f"{under}.{SHARED_EXPERT}"
    binding.store(f"{at}.gate_up_proj.weight", *(f"{published_as}.{p}_proj.weight" for p in ("gate", "up")))
    binding.store(f"{at}.down_proj.weight", f"{published_as}.down_proj.weight")


def sharded_state(binding: Binding, *, buffers: bool = True, tie: bool = True) -> None:
    """vLLM's own parameters. Call it last, once the attention modules have their final names."""
    binding.engine = True
    binding.store("experts.routed_experts.w13_weight", GATE, UP)
    binding.store("experts.routed_experts.w2_weight", DOWN)
    for name in (EMBEDDING, HEAD):
        stored_as = HEAD if tie and is_tied(binding) else name
        binding.store(stored_as, name, rows=-(-binding.model.vocabulary // 64) * 64)
    quantization = read_quantization(binding.config.config)
    wanted = _BUFFERS + (_QUANTIZED_BUFFERS[quantization.method] if quantization else []) if buffers else []
    for stored in binding.tensors():
        module, _, rest = stored.name.partition(".qkv_proj.")
        if rest == "weight":
            binding.buffers += [replace(buffer, name=f"{module}.attn.{buffer.name}") for buffer in wanted]
    widths = {binding.model.weights[prefix + GATE].rows // binding.ranks for prefix in binding.prefixes(GATE)}
    binding.warnings += [
        f"an expert's width per rank is {width}, not a multiple of 128. Some of vLLM's GPU kernels pad it, and "
        "would then load w13_weight into the wrong rows with only a warning."
        for width in sorted(widths)
        if width % 128
    ]
