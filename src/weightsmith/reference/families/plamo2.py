"""PLaMo 2: Mamba and attention layers in turn, with a norm before and after every block."""

import re
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.attention import Attention, Heads
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import (
    EMBEDDING,
    HEAD,
    GatedMlp,
    RmsNorm,
    add_embedding,
    add_head,
    causal_convolution,
    member_linear,
    member_weight,
)
from weightsmith.reference.family import Family
from weightsmith.reference.kernels.scan import selective_scan
from weightsmith.reference.model import Model, Module
from weightsmith.reference.rope import scaled_rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings

_OFFSETS = {
    "model.norm.weight": 1.0,
    "pre_mixer_norm.weight": 1.0,
    "pre_mlp_norm.weight": 1.0,
    "post_mixer_norm.weight": 1 / 5,
    "post_mlp_norm.weight": 5**-1.5,
}
_HEAD_NORM_EPS = 1e-6


def build(config: Settings) -> Model:
    config.only(n_expert=None, eval_attention_n_bit=None, eval_mlp_n_bit=None)
    if config.values.get("image_token_id") is not None:
        config.refuse("image_token_id", "only null is")
    config.flag("tie_word_embeddings", True)
    config.optional_size("max_position_embeddings")  # Engines go by it, so a change must be noticed.
    model, width = Model(config.size("vocab_size", 32000)), config.size("hidden_size", 4096)
    inner, eps = config.size("intermediate_size", 13312), config.number("rms_norm_eps", 1e-6)

    def norm(name: str, member: str) -> RmsNorm:
        return RmsNorm(model.weight(f"{name}.weight", width, role=f"norm.{member}"), eps)

    add_embedding(model, width)
    for i, attends in enumerate(_attention_layers(config)):
        at = f"model.layers.layers.{i}"
        before = norm(f"{at}.pre_mixer_norm", "attention")
        mixer = _attention(model, config, f"{at}.mixer", i) if attends else _mamba(model, config, f"{at}.mixer")
        model.residual(
            i, "attention" if attends else "mamba", before, mixer, norm(f"{at}.post_mixer_norm", "after_attention")
        )
        before = norm(f"{at}.pre_mlp_norm", "mlp")
        model.residual(
            i, "mlp", before, GatedMlp(model, f"{at}.mlp", width, inner), norm(f"{at}.post_mlp_norm", "after_mlp")
        )
    add_head(model, width, norm("model.norm", "final"))
    return model


def _attention_layers(config: Settings) -> list[bool]:
    layers, period = config.layers(default=32), config.size("mamba_step", 2)
    if not config.flag("mamba_enabled", True):
        return [True] * layers
    if period < 2:
        config.reject("mamba_step", "at least 2")
    return [i == layers - 1 if layers <= period // 2 else i % period == period // 2 for i in range(layers)]


def _attention(model: Model, config: Settings, at: str, layer: int) -> Module:
    size, window = config.size("hidden_size_per_head", 128), config.size("attention_window_size", 2048)
    heads = Heads(config.size("num_attention_heads", 32), config.size("num_key_value_heads", 4), size)
    base, local_base = config.number("rope_theta", 10000.0), config.number("rope_local_theta", 10000.0)
    config.size("sliding_window", window)  # Only vLLM reads it, so a change must still be noticed.
    full = layer in config.indices("full_attention_idx")
    rope = scaled_rope(config, size, base if full else local_base, config.used["max_position_embeddings"] or 10485760)
    attention = Attention(
        model, at, config.used["hidden_size"], heads.checked(config), rope, None if full else window + 1
    )
    q_gain = model.weight(f"{at}.q_weight", heads.queries, size, split="rows", role="head_gains.q")
    k_gain = model.weight(
        f"{at}.k_weight", heads.keys, size, split="shared heads", heads=heads.keys, role="head_gains.k"
    )
    attention.norms = RmsNorm(q_gain, _HEAD_NORM_EPS), RmsNorm(k_gain, _HEAD_NORM_EPS)
    return attention


def _mamba(model: Model, config: Settings, at: str) -> Module:
    width, eps = config.used["hidden_size"], config.used["rms_norm_eps"]
    heads, size = config.size("mamba_num_heads", 64), config.size("hidden_size_per_head", 128)
    states, taps = config.size("mamba_d_state", 64), config.size("mamba_d_conv", 4)
    channels, rank = heads * size, max(64, width // 16)
    weight, linear = partial(member_weight, model, "mamba", at), partial(member_linear, model, "mamba", at)
    to_z, to_x = (linear(part, f"{part}_proj", channels, width, "rows", heads=heads) for part in "zx")
    conv = weight("conv", "conv1d.weight", channels, 1, taps, split="rows")
    cuts = {"B": states, "C": states, "dt": rank}
    selectors = [linear(name, f"{name}_select", n, channels, "columns") for name, n in cuts.items()]
    norms = [RmsNorm(weight(f"{name}_norm", f"{name}_norm_weight", n), eps) for name, n in cuts.items()]
    to_step = linear("step", "dt_proj", heads, rank, "rows")
    step_bias = weight("step_bias", "dt_bias", heads, split="rows")
    # A and D have an entry for each channel, as one layout stores them; the others repeat a head's entry.
    decay = weight("A", "A", channels, states, split="rows", heads=heads)
    skip = weight("D", "D", channels, split="rows", heads=heads)
    out = linear("out", "out_proj", width, channels, "columns")

    def mixer(run: Run, u: Tensor) -> Tensor:
        z, x = to_z(run, u), silu(causal_convolution(to_x(run, u), run.tensor(conv)))
        b, c, delta = (norm(run, select(run, x)) for select, norm in zip(selectors, norms, strict=True))
        step = softplus(to_step(run, delta) + run.tensor(step_bias))
        a = run.tensor(decay).view(heads, size, states)
        a = a[:, 0, 0] if (a == a[:, :1, :1]).all() else a
        y = selective_scan(x.unflatten(-1, (heads, size)), step, a, b, c).flatten(-2)
        return out(run, (y + run.tensor(skip) * x) * silu(z))

    return mixer


def _published(binding: Binding) -> None:
    binding.store("qkv_proj.weight", "q_proj.weight", "k_proj.weight", "v_proj.weight")
    binding.store("gate_up_proj.weight", "gate_proj.weight", "up_proj.weight")
    if binding.prefixes("A"):
        _published_mamba(binding)
    for norm, offset in _OFFSETS.items():
        binding.adjust(norm, offset=offset)
    head = binding.headers.get(HEAD)
    if head and not binding.tied and head.shape[:1] > (binding.model.vocabulary,):
        binding.adjust(HEAD, rows=head.shape[0], zero_padding=False)  # The authors round its rows up.
    embedding = binding.headers.get(EMBEDDING)
    if head and embedding and binding.tied and not same_values(head, embedding):
        _skip_head(binding)


def _skip_head(binding: Binding) -> None:
    binding.hold(EMBEDDING, binding.model.weights[HEAD])
    binding.ignore(re.escape(HEAD))
    binding.warnings.append(
        f"{HEAD} differs from {EMBEDDING}, and is skipped, since the config ties them. "
        "If it is the head that is meant, set tie_word_embeddings to false"
    )


def _published_mamba(binding: Binding) -> None:
    heads, size, states = (binding.config.used[k] for k in ("mamba_num_heads", "hidden_size_per_head", "mamba_d_state"))
    by_head = torch.arange(2 * heads * size).view(heads, 2, size).transpose(0, 1).flatten()
    binding.store("in_proj.weight", "z_proj.weight", "x_proj.weight", order=by_head)
    binding.store("bcdt_proj.weight", "B_select.weight", "C_select.weight", "dt_select.weight")
    binding.store("A_log", "A", shape=(heads,), arrange=lambda a: a.repeat_interleave(size * states), logarithm=True)
    binding.adjust("D", shape=(heads,), arrange=lambda d: d.repeat_interleave(size))


FAMILIES = {"Plamo2ForCausalLM": Family(build, {HF: _published})}
