"""Step-3.5: full and sliding attention with a gate on each head, and sigmoid-routed experts."""

from collections.abc import Callable

from torch import Tensor

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.attention import Attention
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import Experts, GatedMlp, Linear, RmsNorm, add_embedding, add_head, route_with_bias
from weightsmith.reference.families._step3p5_config import Layer, aliased_size, read_layers
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model, Module
from weightsmith.reference.published import ignore_layers, packed_experts
from weightsmith.reference.run import Run
from weightsmith.reference.settings import MOST_EXPERTS, Settings

_SCORES: dict[str, Callable[[Tensor], Tensor]] = {"sigmoid": Tensor.sigmoid, "softmax": lambda x: x.softmax(-1)}


def build(config: Settings) -> Model:
    config.only(use_moe_router_bias=True, need_fp32_gate=True, att_impl_type="GQA", hidden_act="silu")
    config.only(tie_word_embeddings=False, mlp_bias=False, gating=True)
    model, width = Model(config.size("vocab_size", 128815)), config.size("hidden_size", 4096)
    add_embedding(model, width)
    for i, layer in enumerate(read_layers(config)):
        at = f"model.layers.{i}"
        norm = _norm(model, config, f"{at}.input_layernorm", width, "norm.attention")
        model.residual(i, "attention", norm, _attention(model, config, f"{at}.self_attn", width, layer))
        norm = _norm(model, config, f"{at}.post_attention_layernorm", width, "norm.mlp")
        if layer.sparse:
            model.residual(i, "moe", norm, _mixture(model, config, at, width, layer))
        else:
            inner = config.size("intermediate_size", 11264)
            model.residual(i, "mlp", norm, GatedMlp(model, f"{at}.mlp", width, inner, limit=layer.shared_limit))
    add_head(model, width, _norm(model, config, "model.norm", width, "norm.final"))
    return model


def _norm(model: Model, config: Settings, name: str, size: int, role: str) -> RmsNorm:
    return RmsNorm(model.weight(f"{name}.weight", size, role=role), config.number("rms_norm_eps", 1e-5), offset=1.0)


def _attention(model: Model, config: Settings, at: str, width: int, layer: Layer) -> Module:
    heads, bias = layer.heads, config.flag("attention_bias", False)
    attention = Attention(model, at, width, heads, layer.rope, layer.window, qkv_bias=bias)
    attention.norms = (
        _norm(model, config, f"{at}.q_norm", heads.size, "attention.q_norm"),
        _norm(model, config, f"{at}.k_norm", heads.size, "attention.k_norm"),
    )
    if config.flag("use_head_wise_attn_gate", False):
        attention.head_gate = Linear(model, f"{at}.g_proj", heads.queries, width, "rows", role="attention.head_gate")
    return attention


def _mixture(model: Model, config: Settings, at: str, width: int, layer: Layer) -> Module:
    count = aliased_size(config, ("moe_num_experts", "n_routed_experts"), 288, MOST_EXPERTS)
    per_token = min(count, aliased_size(config, ("moe_top_k", "num_experts_per_tok"), 8, count))
    scale, renormalise = config.number("moe_router_scaling_factor", 1.0), config.flag("norm_expert_weight", True)
    score = _SCORES[config.value("moe_router_activation", "sigmoid", lambda v: v in [*_SCORES], " or ".join(_SCORES))]
    router = Linear(model, f"{at}.moe.gate", count, width, role="router.weight")
    bias = model.weight(f"{at}.moe.router_bias", count, role="router.bias")
    experts = Experts(model, f"{at}.moe.experts", count, width, config.size("moe_intermediate_size", 1280), layer.limit)
    inner = aliased_size(config, ("share_expert_dims", "share_expert_dim"), 1280)
    shared = GatedMlp(model, f"{at}.share_expert", width, inner, limit=layer.shared_limit, kind="shared_expert")

    def mixture(run: Run, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        chosen, shares = route_with_bias(run, score(router(run, tokens)), run.tensor(bias), per_token, renormalise)
        return experts(run, tokens, chosen, scale * shares).view_as(x) + shared(run, x)

    return mixture


def _published(binding: Binding) -> None:
    packed_experts(binding, {f"{part}_proj.weight": (part,) for part in ("gate", "up", "down")}, default=True)
    binding.adjust("moe.router_bias", float32="kept")
    layers = binding.config.used["num_hidden_layers"]
    ignore_layers(binding, range(layers, layers + 64))
    binding.ignore(r".*expert_bias.*")


FAMILIES = {"Step3p5ForCausalLM": Family(build, {HF: _published})}
