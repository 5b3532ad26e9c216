"""Llama, and Mistral, which is Llama with a sliding window."""

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference import decoder
from weightsmith.reference.decoder import Decoder, Defaults, layer_windows
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model
from weightsmith.reference.settings import Settings


def llama(config: Settings) -> Model:
    bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
    config.only(qkv_bias=bias)
    stack = Decoder(
        config,
        Defaults(vocabulary=32000, inner=11008, positions=2048),
        qkv_bias=bias,
        output_bias=bias,
        mlp_bias=mlp_bias,
    )
    return stack.build(layer_windows(config, None, [False] * stack.layers))


def mistral(config: Settings) -> Model:
    config.only(attention_bias=False, mlp_bias=False)
    stack = Decoder(config, Defaults(vocabulary=32000, inner=14336, positions=131072, key_heads=8))
    window = config.optional_size("sliding_window", absent=4096)
    return stack.build(layer_windows(config, window, [True] * stack.layers))


FAMILIES = {
    "LlamaForCausalLM": Family(llama, {HF: decoder.published}, transformers=True),
    "MistralForCausalLM": Family(mistral, {HF: decoder.published}, transformers=True),
}
