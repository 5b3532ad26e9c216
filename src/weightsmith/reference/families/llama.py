"""Llama, and Mistral, which is Llama with a sliding window."""

import torch

from weightsmith.reference import decoder, layouts
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import EMBEDDING, HEAD
from weightsmith.reference.decoder import Decoder, Defaults, layer_windows
from weightsmith.reference.model import Model
from weightsmith.reference.registry import Registry
from weightsmith.reference.settings import Settings

_QKV = [f"self_attn.{part}_proj.weight" for part in "qkv"]
_TITAN_NAMES = {
    EMBEDDING: "tok_embeddings.weight",
    HEAD: "output.weight",
    "input_layernorm.weight": "attention_norm.weight",
    "post_attention_layernorm.weight": "ffn_norm.weight",
    **{f"self_attn.{part}_proj.weight": f"attention.w{part}.weight" for part in "qkvo"},
    "mlp.gate_proj.weight": "feed_forward.w1.weight",
    "mlp.up_proj.weight": "feed_forward.w3.weight",
    "mlp.down_proj.weight": "feed_forward.w2.weight",
}


def llama(config: Settings) -> Model:
    bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    config.only(qkv_bias=bias)
    stack = Decoder(config, Defaults(32000, 11008, 2048), qkv_bias=bias, output_bias=bias, mlp_bias=mlp_bias)
    return stack.build(layer_windows(config, None, [False] * stack.layers))


def mistral(config: Settings) -> Model:
    config.only(attention_bias=False, mlp_bias=False)
    stack = Decoder(config, Defaults(32000, 14336, 131072, key_heads=8))
    window = config.optional_size("sliding_window", absent=4096)
    return stack.build(layer_windows(config, window, [True] * stack.layers))


def torchtitan(binding: Binding) -> None:
    for published, trained in _TITAN_NAMES.items():
        binding.store(trained, published)
    q, k, v, gate = (binding.model.weights[f"model.layers.0.{name}"] for name in (*_QKV, "mlp.gate_proj.weight"))
    binding.adjust(_QKV[0], order=_half_split(torch.arange(q.rows), q.heads))
    binding.adjust(_QKV[1], order=_half_split(torch.arange(k.rows), k.heads))

    def stores(ending: str) -> bool:
        return any(name.endswith(ending) for name in binding.headers)

    # torchtitan 0.3 renamed the head and the projections, and 0.4 fused them.
    if stores("qkv_linear.wq.weight"):
        for name, part in zip(_QKV, "qkv", strict=True):
            order = binding.stored[f"model.layers.0.{name}"].order
            binding.store(f"attention.qkv_linear.w{part}.weight", name, order=order)
    if stores("qkv_linear.wqkv.weight"):
        groups = torch.arange(q.rows + k.rows + v.rows).view(k.heads, -1)
        qs, ks, vs = (rows.flatten() for rows in groups.split([w.rows // k.heads for w in (q, k, v)], 1))
        order = torch.cat([_half_split(qs, q.heads), _half_split(ks, k.heads), vs])
        binding.store("attention.qkv_linear.wqkv.weight", *_QKV, order=order)
    if stores("feed_forward.w13.weight"):
        binding.store("feed_forward.w13.weight", "mlp.gate_proj.weight", "mlp.up_proj.weight", shape=(2, *gate.shape))
    if stores(HEAD) or any(".qkv_linear." in name for name in binding.headers):
        binding.store(HEAD, HEAD)
    binding.move("model.", "")
    binding.ignore("freqs_cis")
    layouts.published(binding)


def _half_split(rows: torch.Tensor, heads: int) -> torch.Tensor:
    """The trainer turns rows (2j, 2j + 1) of a head together; the equations turn (j, j + size/2)."""
    return rows.view(heads, -1, 2).mT.flatten()


def register(registry: Registry) -> None:
    common = {"hf": decoder.hf, "vllm": decoder.vllm}
    registry.add_family("LlamaForCausalLM", llama, {**common, "torchtitan": torchtitan}, transformers=True)
    registry.add_family("MistralForCausalLM", mistral, common, transformers=True)
