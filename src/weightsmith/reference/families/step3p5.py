"""Step-3.5: full and sliding attention with a gate on each head, and sigmoid-routed experts."""

import re
from typing import Any

from torch import Tensor

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.attention import Attention, Heads
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import (
    Experts,
    GatedMlp,
    Linear,
    RmsNorm,
    add_embedding,
    add_head,
    route_by_sigmoid,
)
from weightsmith.reference.decoder import FULL, SLIDING
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model, Module
from weightsmith.reference.published import ignore_layers, packed_experts
from weightsmith.reference.rope import plain_rope, scaled_rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import MOST_EXPERTS, REQUIRED, Settings, is_index, is_positive


def build(config: Settings) -> Model:
    config.only(use_moe_router_bias=True, norm_expert_weight=True, moe_router_activation="sigmoid")
    config.only(need_fp32_gate=True, att_impl_type="GQA", use_rope_layers=[], hidden_act="silu")
    config.only(tie_word_embeddings=False, attention_bias=False)
    model, width, layers = Model(config.size("vocab_size")), config.size("hidden_size"), config.layers()
    limits, shared_limits = (
        config.per_layer(key, layers, [0] * layers, lambda v: not v or is_positive(v), "a limit, 0 or null")
        for key in ("swiglu_limits", "swiglu_limits_shared")
    )
    sparse = _moe_layers(config)
    add_embedding(model, width)
    for i in range(layers):
        at = f"model.layers.{i}"
        norm = _norm(model, config, f"{at}.input_layernorm", width, "norm.attention")
        model.residual(i, "attention", norm, _attention(model, config, f"{at}.self_attn", i))
        norm = _norm(model, config, f"{at}.post_attention_layernorm", width, "norm.mlp")
        if i in sparse:
            model.residual(i, "moe", norm, _mixture(model, config, at, limits[i], shared_limits[i]))
        else:
            inner = config.size("intermediate_size")
            model.residual(i, "mlp", norm, GatedMlp(model, f"{at}.mlp", width, inner, limit=shared_limits[i]))
    add_head(model, width, _norm(model, config, "model.norm", width, "norm.final"))
    return model


def _norm(model: Model, config: Settings, name: str, size: int, role: str) -> RmsNorm:
    return RmsNorm(model.weight(f"{name}.weight", size, role=role), config.number("rms_norm_eps", 1e-5), offset=1.0)


def _moe_layers(config: Settings) -> list[int]:
    def valid(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_index, value))
        return isinstance(value, str) and re.fullmatch(r"[0-9,\s]{0,99999}", value) is not None

    listed = config.value("moe_layers_enum", REQUIRED, valid, 'layer indices, as in "3,4,5"')
    found = config.used["moe_layers_enum"] = sorted(map(int, re.findall(r"\d{1,9}", str(listed))))
    return found


def _attention(model: Model, config: Settings, at: str, i: int) -> Module:
    layers, width = config.layers(), config.size("hidden_size")
    kind = config.per_layer("layer_types", layers, REQUIRED, lambda v: v in (FULL, SLIDING), f"{FULL} or {SLIDING}")[i]
    base = config.per_layer("rope_theta", layers, REQUIRED, is_positive, "a positive number")[i]
    shares = [config.number("partial_rotary_factor", 1.0)] * layers
    del config.used["partial_rotary_factor"]  # A second spelling, left by transformers where all layers agree.
    share = config.per_layer(
        "partial_rotary_factors", layers, shares, lambda v: is_positive(v) and v <= 1, "a fraction"
    )[i]
    other = config.section("attention_other_setting")
    sizes = (
        other if other.value("attention_type", None, lambda v: isinstance(v, str), "a layer type") == kind else config
    )
    heads = Heads(
        *(sizes.size(key, config.size(key)) for key in ("num_attention_heads", "num_attention_groups", "head_dim"))
    )
    scaled = config.value("yarn_only_types", [], lambda v: isinstance(v, list), "a list of layer types")
    turned, longest = int(heads.size * share), config.size("max_position_embeddings", 262144)
    rope = (
        scaled_rope(config, turned, base, longest) if not scaled or kind in scaled else plain_rope(config, turned, base)
    )
    window = config.optional_size("sliding_window") if kind == SLIDING else None
    attention = Attention(model, at, width, heads.checked(sizes), rope, window)
    attention.norms = (
        _norm(model, config, f"{at}.q_norm", heads.size, "attention.q_norm"),
        _norm(model, config, f"{at}.k_norm", heads.size, "attention.k_norm"),
    )
    if config.flag("use_head_wise_attn_gate"):
        attention.head_gate = Linear(model, f"{at}.g_proj", heads.queries, width, "rows", role="attention.head_gate")
    return attention


def _mixture(model: Model, config: Settings, at: str, limit: float | None, shared_limit: float | None) -> Module:
    width, count = config.size("hidden_size"), config.size("moe_num_experts", most=MOST_EXPERTS)
    per_token, scale = config.size("moe_top_k", most=count), config.number("moe_router_scaling_factor", 1.0)
    router = Linear(model, f"{at}.moe.gate", count, width, role="router.weight")
    bias = model.weight(f"{at}.moe.router_bias", count, role="router.bias")
    experts = Experts(model, f"{at}.moe.experts", count, width, config.size("moe_intermediate_size"), limit)
    inner = config.size("share_expert_dim")
    shared = GatedMlp(model, f"{at}.share_expert", width, inner, limit=shared_limit, kind="shared_expert")

    def mixture(run: Run, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        chosen, shares = route_by_sigmoid(run, router(run, tokens), run.tensor(bias), per_token)
        return experts(run, tokens, chosen, scale * shares).view_as(x) + shared(run, x)

    return mixture


def _published(binding: Binding) -> None:
    packed_experts(binding, {f"{part}_proj.weight": (part,) for part in ("gate", "up", "down")}, default=True)
    binding.adjust("moe.router_bias", float32="kept")
    layers = binding.config.layers()
    ignore_layers(binding, range(layers, layers + 64))
    binding.ignore(r".*expert_bias.*")


FAMILIES = {"Step3p5ForCausalLM": Family(build, {HF: _published})}
