"""Llama, and Mistral, which is Llama with a sliding window."""

import torch

from weightsmith.reference import decoder, layouts
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import EMBEDDING, HEAD
from weightsmith.reference.decoder import Decoder, Defaults, layer_windows
from weightsmith.reference.model import Model
from weightsmith.reference.registry import Registry
from weightsmith.reference.settings import Settings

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
    for projection in ("self_attn.q_proj.weight", "self_attn.k_proj.weight"):
        weight = binding.model.weights[f"model.layers.0.{projection}"]
        # The trainer turns rows (2j, 2j + 1) of a head together; the equations turn (j, j + size/2).
        binding.adjust(projection, order=torch.arange(weight.rows).view(weight.heads, -1, 2).mT.flatten())
    binding.move("model.", "")
    binding.ignore("freqs_cis")
    layouts.published(binding)


def register(registry: Registry) -> None:
    common = {"hf": decoder.hf, "vllm": decoder.vllm}
    registry.add_family("LlamaForCausalLM", llama, {**common, "torchtitan": torchtitan}, transformers=True)
    registry.add_family("MistralForCausalLM", mistral, common, transformers=True)
