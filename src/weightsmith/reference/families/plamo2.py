"""PLaMo 2: Mamba and attention layers in turn, with a norm before and after every block."""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from weightsmith.reference import layouts
from weightsmith.reference.attention import Attention, Heads
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import (
    HEAD,
    GatedMlp,
    Linear,
    RmsNorm,
    add_embedding,
    add_head,
    causal_convolution,
)
from weightsmith.reference.kernels.scan import selective_scan
from weightsmith.reference.model import Model, Module
from weightsmith.reference.registry import Registry
from weightsmith.reference.rope import plain_rope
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
    config.only(n_expert=None, eval_attention_n_bit=None, eval_mlp_n_bit=None, rope_scaling=None)
    if config.values.get("image_token_id") is not None:
        config.refuse("image_token_id", "only null is")
    config.flag("tie_word_embeddings", True)
    config.optional_size("max_position_embeddings")  # Engines go by it, so a change must be noticed.
    model, width = Model(config.size("vocab_size", 32000)), config.size("hidden_size", 4096)
    inner, eps = config.size("intermediate_size", 13312), config.number("rms_norm_eps", 1e-6)

    def norm(name: str) -> RmsNorm:
        return RmsNorm(model.weight(f"{name}.weight", width), eps)

    add_embedding(model, width)
    for i, attends in enumerate(_attention_layers(config)):
        at = f"model.layers.layers.{i}"
        before = norm(f"{at}.pre_mixer_norm")
        mixer = _attention(model, config, f"{at}.mixer", i) if attends else _mamba(model, config, f"{at}.mixer")
        model.residual(i, "attention" if attends else "mamba", before, mixer, norm(f"{at}.post_mixer_norm"))
        before = norm(f"{at}.pre_mlp_norm")
        model.residual(i, "mlp", before, GatedMlp(model, f"{at}.mlp", width, inner), norm(f"{at}.post_mlp_norm"))
    add_head(model, width, norm("model.norm"))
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
    rope = plain_rope(config, size, base if full else local_base)
    attention = Attention(
        model, at, config.used["hidden_size"], heads.checked(config), rope, None if full else window + 1
    )
    q_gain = model.weight(f"{at}.q_weight", heads.queries, size, split="rows")
    k_gain = model.weight(f"{at}.k_weight", heads.keys, size, split="shared heads", heads=heads.keys)
    attention.norms = RmsNorm(q_gain, _HEAD_NORM_EPS), RmsNorm(k_gain, _HEAD_NORM_EPS)
    return attention


def _mamba(model: Model, config: Settings, at: str) -> Module:
    width, eps = config.used["hidden_size"], config.used["rms_norm_eps"]
    heads, size = config.size("mamba_num_heads", 64), config.size("hidden_size_per_head", 128)
    states, taps = config.size("mamba_d_state", 64), config.size("mamba_d_conv", 4)
    channels, rank = heads * size, max(64, width // 16)
    to_z = Linear(model, f"{at}.z_proj", channels, width, "rows", heads=heads)
    to_x = Linear(model, f"{at}.x_proj", channels, width, "rows", heads=heads)
    conv = model.weight(f"{at}.conv1d.weight", channels, 1, taps, split="rows")
    cuts = {"B": states, "C": states, "dt": rank}
    selectors = [Linear(model, f"{at}.{name}_select", n, channels, "columns") for name, n in cuts.items()]
    norms = [RmsNorm(model.weight(f"{at}.{name}_norm_weight", n), eps) for name, n in cuts.items()]
    to_step = Linear(model, f"{at}.dt_proj", heads, rank, "rows")
    step_bias = model.weight(f"{at}.dt_bias", heads, split="rows")
    # A and D have an entry for each channel, as one layout stores them; the others repeat a head's entry.
    decay = model.weight(f"{at}.A", channels, states, split="rows", heads=heads)
    skip = model.weight(f"{at}.D", channels, split="rows", heads=heads)
    out = Linear(model, f"{at}.out_proj", width, channels, "columns")

    def mixer(run: Run, u: Tensor) -> Tensor:
        z, x = to_z(run, u), silu(causal_convolution(to_x(run, u), run.tensor(conv)))
        b, c, delta = (norm(run, select(run, x)) for select, norm in zip(selectors, norms, strict=True))
        step = softplus(to_step(run, delta) + run.tensor(step_bias))
        a = run.tensor(decay).view(heads, size, states)
        a = a[:, 0, 0] if (a == a[:, :1, :1]).all() else a
        y = selective_scan(x.unflatten(-1, (heads, size)), step, a, b, c).flatten(-2)
        return out(run, (y + run.tensor(skip) * x) * silu(z))

    return mixer


def _fuse(binding: Binding, *, interleaved: bool, per_head: bool) -> None:
    layouts.fuse_projections(binding, "mixer")
    binding.store("bcdt_proj.weight", "B_select.weight", "C_select.weight", "dt_select.weight")
    binding.store("in_proj.weight", "z_proj.weight", "x_proj.weight")
    if not binding.prefixes("A"):
        return
    heads, size, states = (binding.config.used[k] for k in ("mamba_num_heads", "hidden_size_per_head", "mamba_d_state"))
    if interleaved:
        binding.adjust(
            "z_proj.weight",
            order=torch.arange(2 * heads * size).view(heads, 2, size).transpose(0, 1).flatten(),
        )
    if per_head:
        binding.adjust("A", shape=(heads,), arrange=lambda a: a.repeat_interleave(size * states))
        binding.adjust("D", shape=(heads,), arrange=lambda d: d.repeat_interleave(size))


def hf(binding: Binding) -> None:
    _fuse(binding, interleaved=True, per_head=True)
    for prefix in binding.prefixes("A"):
        binding.adjust(f"{prefix}A", name=f"{prefix}A_log", logarithm=True)
    for norm, offset in _OFFSETS.items():
        binding.adjust(norm, offset=offset)
    head = binding.headers.get(HEAD)
    if head and not layouts.is_tied(binding) and head.shape[:1] > (binding.model.vocabulary,):
        binding.adjust(HEAD, rows=head.shape[0], zero_padding=False)  # The authors round its rows up.
    layouts.published(binding)


def vllm(binding: Binding) -> None:
    _fuse(binding, interleaved=False, per_head=True)
    for name in "qk":
        binding.store(f"{name}_norm.weight", f"{name}_weight")
    _engine(binding, buffers=True)
    if binding.config.used["rms_norm_eps"] != _HEAD_NORM_EPS:
        binding.warnings.append("vLLM norms PLaMo 2's q and k with rms_norm_eps, where the authors use 1e-6.")


def vllm_0_8(binding: Binding) -> None:
    _fuse(binding, interleaved=True, per_head=False)
    _engine(binding, buffers=False)


def _engine(binding: Binding, buffers: bool) -> None:
    for name in ("B", "C", "dt"):
        binding.store(f"{name}_norm.weight", f"{name}_norm_weight")
    for name in (*_OFFSETS, "A"):
        binding.adjust(name, float32="kept")
    layouts.sharded_state(binding, buffers=buffers)
    config, warn = binding.config, binding.warnings.append
    attending = [i for i, attends in enumerate(_attention_layers(config)) if attends]
    local = set(attending) - set(config.used["full_attention_idx"])
    window, engine_window = config.used["attention_window_size"], config.used["sliding_window"]
    if len(local) < len(attending) or engine_window != window + 1:
        warn(
            f"vLLM gives every attention layer a sliding window of {engine_window} keys, where the authors give "
            f"local layers {window + 1} and the others all. They agree on the first {min(window + 1, engine_window)} "
            "tokens only."
        )
    if local and config.used["rope_local_theta"] != config.used["rope_theta"]:
        warn("vLLM uses the RoPE base rope_theta in every layer, where the authors use rope_local_theta in local ones.")
    if not config.used["mamba_enabled"]:
        warn("vLLM ignores mamba_enabled, and will look for Mamba layers that this model does not have.")
    if (dtype := config.values.get("dtype")) in ("bfloat16", "float16"):
        warn(f"vLLM rounds the float32 norm weights to {dtype} on load, unless it is run in float32.")


def register(registry: Registry) -> None:
    registry.add_family("Plamo2ForCausalLM", build, {"hf": hf, "vllm": vllm, "vllm-0.8": vllm_0_8})
