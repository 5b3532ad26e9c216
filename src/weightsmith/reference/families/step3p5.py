"""Step-3.5: full and sliding attention with a gate on each head, sigmoid-routed experts, and draft layers."""

from collections.abc import Callable

import torch
from torch import Tensor

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.attention import Attention
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import (
    EMBEDDING,
    Experts,
    GatedMlp,
    Linear,
    RmsNorm,
    add_embedding,
    add_head,
    route_with_bias,
)
from weightsmith.reference.families._step3p5_config import Layer, aliased_size, read_drafts, read_layers
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model, Module, State
from weightsmith.reference.published import ignore_layers, optional_drafts, packed_experts
from weightsmith.reference.run import Run
from weightsmith.reference.settings import MOST_EXPERTS, Settings

_SCORES: dict[str, Callable[[Tensor], Tensor]] = {"sigmoid": Tensor.sigmoid, "softmax": lambda x: x.softmax(-1)}


def build(config: Settings) -> Model:
    config.only(use_moe_router_bias=True, need_fp32_gate=True, att_impl_type="GQA", hidden_act="silu")
    config.only(tie_word_embeddings=False, mlp_bias=False, gating=True)
    model, width = Model(config.size("vocab_size", 128815)), config.size("hidden_size", 4096)
    add_embedding(model, width)
    layers = read_layers(config, config.layers(default=45))
    for i, layer in enumerate(layers):
        _add_layer(model, config, i, width, layer)
    add_head(model, width, _norm(model, config, "model.norm", width, "norm.final"))
    steps = len(model.steps)
    for i, layer in enumerate(read_drafts(config), len(layers)):
        _add_draft(model, Settings(config.config), i, width, layer)
    del model.steps[steps + 4 :]  # Later draft layers take the first one's guesses; they are weights to check.
    return model


def _add_layer(model: Model, config: Settings, i: int, width: int, layer: Layer, draft: bool = False) -> None:
    at, mark = f"model.layers.{i}", "draft_" if draft else ""
    norm = _norm(model, config, f"{at}.input_layernorm", width, "norm.attention")
    attention = _attention(model, config, f"{at}.self_attn", width, layer)
    model.residual(i, f"{mark}attention", norm, attention, draft=draft)
    norm = _norm(model, config, f"{at}.post_attention_layernorm", width, "norm.mlp")
    if layer.sparse:
        model.residual(i, f"{mark}moe", norm, _mixture(model, config, at, width, layer), draft=draft)
    else:
        mlp = GatedMlp(model, f"{at}.mlp", width, config.size("intermediate_size", 11264), limit=layer.shared_limit)
        model.residual(i, f"{mark}mlp", norm, mlp, draft=draft)


def _add_draft(model: Model, config: Settings, i: int, width: int, layer: Layer) -> None:
    """It predicts the token after next, from the next token and the main model's state before its final norm."""
    at, embedding = f"model.layers.{i}", model.weights[EMBEDDING]
    token_norm = _norm(model, config, f"{at}.enorm", width, "norm.token")
    hidden_norm = _norm(model, config, f"{at}.hnorm", width, "norm.hidden")
    project = Linear(model, f"{at}.eh_proj", width, 2 * width, role="draft.input")

    def join(run: Run, state: State) -> Tensor:
        following = token_norm(run, run.lookup(embedding, state.tokens[:, 1:]))
        state.hidden = project(run, torch.cat([following, hidden_norm(run, state.hidden[:, :-1])], -1))
        return state.hidden

    model.step(i, "draft_input", join, reuses=(embedding,), draft=True)
    _add_layer(model, config, i, width, layer, draft=True)
    at = f"{at}.transformer.shared_head"
    final = _norm(model, config, f"{at}.norm", width, "norm.final")
    head = model.weight(f"{at}.output.weight", model.vocabulary, width, split="rows", role="vocabulary.own_head")
    model.step(i, "draft_head", lambda run, state: final(run, state.hidden), head=head, draft=True)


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
    optional_drafts(binding)


FAMILIES = {"Step3p5ForCausalLM": Family(build, {HF: _published})}
