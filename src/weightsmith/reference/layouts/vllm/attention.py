"""Where vLLM holds each kind of attention."""

from collections.abc import Collection
from dataclasses import replace

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members, module_of
from weightsmith.reference.layouts.vllm.fusing import fuse
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import Weight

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


def bare_attention(binding: Binding, members: Members) -> None:
    """One that is published fused keeps its name, and so do queries that read another layer's keys."""
    if "k" not in members:
        return
    parts = [part for part in "qkv" if part in members]
    fuse(binding, f"{module_of(members['q'], 2)}.qkv_proj", members, *parts)
    for keys in () if "v" in members else filter(None, map(members.get, ("k", "k.bias"))):  # They serve as values.
        stored = binding.stored[keys.name]
        binding.put(replace(stored, cut=(*stored.parts, keys)))


def attention(binding: Binding, members: Members) -> None:
    bare_attention(binding, members)
    queries = members.get("q") or members.get("qkv") or members["grouped_qkv"]
    methods = _QUANTIZED_BUFFERS.keys() if overrides_for(binding).quantizes_attention else ()
    _register(binding, f"{module_of(queries, 2)}.attn", queries, methods)


def latent_attention(binding: Binding, members: Members) -> None:
    """`mla_attn` holds the same modules again, and wins those whose own names sort after it."""
    at = module_of(members["o"], 2)
    if "q_a" in members:
        fuse(binding, f"{at}.fused_qkv_a_proj", members, "q_a", "kv_a")
    for weight in filter(None, map(members.get, ("o", "q", "q_norm", "q_b"))):
        binding.hold(f"{at}.mla_attn{weight.name.removeprefix(at)}", weight)
    _register(binding, f"{at}.mla_attn.mla_attn", members["o"], ["compressed-tensors"])


def head_gains(binding: Binding, members: Members) -> None:
    for member, weight in members.items():
        binding.hold(f"{module_of(weight, 1)}.{member}_norm.weight", weight)


def _register(binding: Binding, at: str, beside: Weight, methods: Collection[str]) -> None:
    """`methods` are those of quantisation that add to this layer's buffers."""
    quantization = read_quantization(binding.config.config)
    more = _QUANTIZED_BUFFERS[quantization.method] if quantization and quantization.method in methods else []
    binding.buffers += [replace(buffer, name=f"{at}.{buffer.name}", beside=beside) for buffer in _BUFFERS + more]
