"""AliceAI: delta-rule and gated attention, experts in every layer, and attention over block sums."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.attention import Attention, Heads
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import (
    HEAD,
    Experts,
    GatedMlp,
    Linear,
    RmsNorm,
    add_embedding,
    causal_convolution,
    member_linear,
    member_weight,
    route_with_bias,
)
from weightsmith.reference.decoder import FULL
from weightsmith.reference.family import Family
from weightsmith.reference.kernels.delta import delta_rule
from weightsmith.reference.model import Model, Module, State
from weightsmith.reference.published import FUSED_EXPERTS, packed_experts
from weightsmith.reference.rope import scaled_rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import MOST_EXPERTS, REQUIRED, Settings, is_index
from weightsmith.reference.weight import HEAD_ROLE

_LINEAR = "linear_attention"
_BLOCK_SIZE = "block_attn_res_block_size"


class _Builder:
    """The state's `hidden` is the running sum of the current block, and its `bank` the finished ones."""

    def __init__(self, config: Settings) -> None:
        config.only(router_score_function="sigmoid", router_bias_correction=True)
        config.only(kda_allow_negative_eigenvalues=False, hidden_act="silu", tie_word_embeddings=False)
        config.only(attention_bias=False)
        self.longest = config.size("max_position_embeddings", 262144)
        self.block_size = config.size(_BLOCK_SIZE, REQUIRED if _BLOCK_SIZE in config.values else 4)
        self.config, self.model = config, Model(config.size("vocab_size", 129024))
        self.width, self.eps = config.size("hidden_size", 2048), config.number("rms_norm_eps", 1e-6)

    def build(self) -> Model:
        model, layers = self.model, self.config.layers(default=48)
        usual = [_LINEAR if (i + 1) % 4 else FULL for i in range(layers)]
        kinds = self.config.per_layer(
            "layer_types", layers, usual, lambda v: v in (_LINEAR, FULL), f"{_LINEAR} or {FULL}"
        )
        add_embedding(model, self.width)
        for i, kind in enumerate(kinds):
            self.add_layer(i, kind)
        mix, norm = self.mix("model.attnres_final.res"), self.norm("model.norm", self.width, "norm.final")
        head = model.weight(HEAD, model.vocabulary, self.width, split="rows", role=HEAD_ROLE)
        model.step(None, "head", lambda run, state: norm(run, mix(run, _sources(state))), head=head)
        return model

    def add_layer(self, i: int, kind: str) -> None:
        at, starts_block = f"model.layers.{i}", i % self.block_size == 0
        mixer_mix = self.mix(f"{at}.attn_res") if i else None
        mixer_norm = self.norm(f"{at}.input_layernorm", self.width, "norm.attention")
        mixer = self.delta_attention(f"{at}.linear_attn") if kind == _LINEAR else self.attention(f"{at}.self_attn")

        def first(run: Run, state: State) -> Tensor:
            x = mixer_mix(run, _sources(state)) if mixer_mix else state.hidden
            if starts_block:
                state.bank, state.hidden = (*state.bank, state.hidden), torch.zeros_like(x)
            return state.add(mixer(run, mixer_norm(run, x)))

        self.model.step(i, _LINEAR if kind == _LINEAR else "attention", first)
        mix, norm = self.mix(f"{at}.mlp_res"), self.norm(f"{at}.post_attention_layernorm", self.width, "norm.mlp")
        mixture = self.mixture(f"{at}.mlp")
        self.model.step(i, "moe", lambda run, state: state.add(mixture(run, norm(run, mix(run, _sources(state))))))

    def norm(self, name: str, size: int, role: str) -> RmsNorm:
        return RmsNorm(self.model.weight(f"{name}.weight", size, role=role), self.eps, offset=1.0)

    def mix(self, name: str) -> Module:
        """A softmax-weighted sum of raw sources [count, batch, positions, width]."""
        norm = RmsNorm(self.model.weight(f"{name}_norm_weight", self.width, role="residual_mix.norm"), self.eps)
        score = Linear(self.model, f"{name}_proj", 1, self.width, role="residual_mix.score")
        return lambda run, sources: (score(run, norm(run, sources)).softmax(0) * sources).sum(0)

    def attention(self, at: str) -> Module:
        config = self.config
        size, share = config.size("head_dim", 256), config.number("partial_rotary_factor", 0.25)
        if share > 1:
            config.reject("partial_rotary_factor", "at most 1")
        heads = Heads(config.size("num_attention_heads", 16), config.size("num_key_value_heads", 2), size)
        rope = scaled_rope(config, int(size * share), config.number("rope_theta", 1e6), self.longest)
        attention = Attention(self.model, at, self.width, heads.checked(config), rope, query_gate=True)
        attention.norms = (
            self.norm(f"{at}.q_norm", size, "attention.q_norm"),
            self.norm(f"{at}.k_norm", size, "attention.k_norm"),
        )
        return attention

    def delta_attention(self, at: str) -> Module:
        config, model, width = self.config, self.model, self.width
        heads, size = config.size("linear_num_key_heads", 32), config.size("linear_key_head_dim", 128)
        config.only(linear_num_value_heads=heads, linear_value_head_dim=size)
        channels, taps = heads * size, config.size("linear_conv_kernel_dim", 4)
        weight = partial(member_weight, model, "delta_attention", at)
        linear = partial(member_linear, model, "delta_attention", at)
        projections = [linear(p, f"{p}_proj", channels, width, "rows", heads=heads) for p in "qkv"]
        convs = [weight(f"{p}_conv", f"{p}_conv1d.weight", channels, 1, taps, split="rows", heads=heads) for p in "qkv"]
        to_beta = linear("beta", "b_proj", heads, width, "rows")
        f_a, g_a = (linear(f"{p}_a", f"{p}_a_proj", size, width) for p in "fg")
        f_b, g_b = (linear(f"{p}_b", f"{p}_b_proj", channels, size, "rows", heads=heads) for p in "fg")
        log_rate = weight("log_rate", "a_log_bias", heads, split="rows")
        step_bias = weight("step_bias", "dt_bias", channels, split="rows", heads=heads)
        norm = RmsNorm(weight("norm", "o_norm.weight", size), self.eps)
        out = linear("out", "o_proj", width, channels, "columns")

        def by_head(x: Tensor) -> Tensor:
            return x.reshape(*x.shape[:-1], heads, size)

        def mixer(run: Run, x: Tensor) -> Tensor:
            q, k, v = (
                by_head(silu(causal_convolution(project(run, x), run.tensor(conv))))
                for project, conv in zip(projections, convs, strict=True)
            )
            step = by_head(softplus(f_b(run, f_a(run, x)) + run.tensor(step_bias)))
            log_decay = -run.tensor(log_rate).exp()[:, None] * step
            o = delta_rule(_unit(q) * size**-0.5, _unit(k), v, log_decay, to_beta(run, x).sigmoid())
            return out(run, norm(run, o).flatten(-2) * g_b(run, g_a(run, x)).sigmoid())

        return mixer

    def mixture(self, at: str) -> Module:
        config, model, width = self.config, self.model, self.width
        count = config.size("num_experts", 512, MOST_EXPERTS)
        per_token = min(count, config.size("num_experts_per_tok", 10, count))
        router = Linear(model, f"{at}.gate", count, width, role="router.weight")
        bias = model.weight(f"{at}.gate.e_score_correction_bias", count, role="router.bias")
        experts = Experts(model, f"{at}.experts", count, width, config.size("moe_intermediate_size", 512))
        renormalise = config.flag("norm_topk_prob", True)
        inner = config.value(
            "shared_expert_intermediate_size", 512, lambda v: is_index(v) and v <= 2**31, "an integer, not negative"
        )
        shared = GatedMlp(model, f"{at}.shared_expert", width, inner, kind="shared_expert") if inner else None
        # The gate is stored even where there is nothing to gate.
        shared_gate = Linear(model, f"{at}.shared_expert_gate", 1, width, role="shared_expert.output_gate")

        def mixture(run: Run, x: Tensor) -> Tensor:
            tokens = x.flatten(0, 1)
            scores = router(run, tokens).sigmoid()
            chosen, shares = route_with_bias(run, scores, run.tensor(bias), per_token, renormalise)
            routed = experts(run, tokens, chosen, shares).view_as(x)
            return routed + shared_gate(run, x).sigmoid() * shared(run, x) if shared else routed

        return mixture


def _sources(state: State) -> Tensor:
    return torch.stack([*state.bank, state.hidden])


def _unit(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)


def _published(binding: Binding) -> None:
    packed_experts(binding, FUSED_EXPERTS, default=True)
    binding.ignore(r"mtp\..*")
    if _BLOCK_SIZE not in binding.config.values:
        binding.warnings.append(f"the config has no {_BLOCK_SIZE}, so 4 is assumed; no tensor can confirm that")
    for name, weight in binding.model.weights.items():
        header = binding.headers.get(name)
        if name.endswith(".a_log_bias") and header and header.shape == (1, 1, weight.rows, 1):
            binding.adjust(name, shape=header.shape)
        if name.endswith("_conv1d.weight") and header and header.shape == (weight.rows, math.prod(weight.shape[1:])):
            binding.adjust(name, shape=header.shape)


FAMILIES = {"AliceAIForCausalLM": Family(lambda config: _Builder(config).build(), {HF: _published})}
