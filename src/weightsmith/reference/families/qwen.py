"""Qwen2 (biased q, k and v), Qwen3 (normed q and k) and Qwen3-MoE (softmax routing)."""

from torch import Tensor

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference import decoder
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import Experts, Linear
from weightsmith.reference.decoder import Decoder, Defaults, late_windows, switched_window
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model, Module
from weightsmith.reference.published import FUSED_EXPERTS, packed_experts
from weightsmith.reference.run import Run
from weightsmith.reference.settings import MOST_EXPERTS, Settings


def qwen2(config: Settings) -> Model:
    stack = Decoder(config, Defaults(vocabulary=151936, inner=22016, positions=32768, key_heads=32), qkv_bias=True)
    return stack.build(late_windows(config, stack.layers))


def qwen3(config: Settings) -> Model:
    stack = _normed_decoder(
        config, Defaults(vocabulary=151936, inner=22016, positions=32768, key_heads=32, head_size=128)
    )
    return stack.build(late_windows(config, stack.layers))


def qwen3_moe(config: Settings) -> Model:
    stack = _normed_decoder(
        config, Defaults(vocabulary=151936, inner=6144, positions=32768, key_heads=4, width=2048, layers=24)
    )
    config.only(shared_expert_intermediate_size=0)
    # transformers 5 saves the count under a second name.
    count = config.size("num_experts", config.size("num_local_experts", 128, MOST_EXPERTS), MOST_EXPERTS)
    del config.used["num_local_experts"]
    per_token, inner = config.size("num_experts_per_tok", 8, count), config.size("moe_intermediate_size", 768)
    dense, period = config.indices("mlp_only_layers"), config.size("decoder_sparse_step", 1)
    renormalise = config.flag("norm_topk_prob", False)

    def mlp(layer: int, at: str) -> tuple[str, Module]:
        if layer in dense or (layer + 1) % period:
            return "mlp", stack.mlp(at)
        router = Linear(stack.model, f"{at}.mlp.gate", count, stack.width, role="router.weight")
        experts = Experts(stack.model, f"{at}.mlp.experts", count, stack.width, inner)

        def mixture(run: Run, x: Tensor) -> Tensor:
            tokens = x.flatten(0, 1)
            scores = router(run, tokens).softmax(-1)
            chosen = run.route(scores, min(per_token, count))
            shares = scores.gather(1, chosen)
            if renormalise:
                shares = shares / shares.sum(-1, keepdim=True)
            return experts(run, tokens, chosen, shares).view_as(x)

        return "moe", mixture

    return stack.build([switched_window(config)] * stack.layers, mlp)


def _normed_decoder(config: Settings, defaults: Defaults) -> Decoder:
    bias = config.flag("attention_bias", False)
    return Decoder(config, defaults, qkv_bias=bias, output_bias=bias, head_norms=True)


def _published_moe(binding: Binding) -> None:
    decoder.published(binding)
    packed_experts(binding, FUSED_EXPERTS, default=False)


FAMILIES = {
    "Qwen2ForCausalLM": Family(qwen2, {HF: decoder.published}, transformers=True),
    "Qwen3ForCausalLM": Family(qwen3, {HF: decoder.published}, transformers=True),
    "Qwen3MoeForCausalLM": Family(qwen3_moe, {HF: _published_moe}, transformers=True),
}
