"""Rescalings that were applied on one side only, and changes to the tensors that stay plain."""

import numpy as np

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.quantized.modules import any_module, blaming, rewrite
from weightsmith.gate.faults.specimen import Damage, Specimen, require

_NORMS = r"\.\d+\..*(norm|ln_\d)\.weight$"
_READERS = {"input_layernorm": "self_attn.[qkv]_proj", "post_attention_layernorm": "mlp.(gate|up)_proj"}


def _factors(s: Specimen, *shape: int) -> Array:
    return np.asarray(np.random.default_rng(s.random.getrandbits(32)).lognormal(0, 0.5, shape), np.float32)


def _smoothed_norm(s: Specimen, source: Checkpoint, pattern: str) -> str:
    def moved(name: str) -> bool:
        ours, theirs = (tensors[name].read().astype(np.float32) for tensors in (s.checkpoint.tensors, source.tensors))
        return bool(np.abs(ours - theirs).mean() > 0.1 * np.abs(theirs).mean())

    require(not s.names(r"\.biases$"))  # MLX's norms may differ by a constant, and are never smoothed
    return s.choose([name for name in s.weights(pattern) if name in source.tensors and moved(name)])


def restore_norm(s: Specimen, source: Checkpoint) -> Damage:
    name = _smoothed_norm(s, source, _NORMS)
    return s.edit(name, lambda stored: source.tensors[name].read().astype(stored.dtype))


def skip_one_reader(s: Specimen, source: Checkpoint) -> Damage:
    """One matrix behind a smoothed norm is rounded from the source as it was."""
    layer, norm, _ = _smoothed_norm(s, source, rf"\.({'|'.join(_READERS)})\.weight$").rsplit(".", 2)
    module = any_module(s, f"^{layer}.{_READERS[norm]}$")
    require(module.integers and not module.index and module.scales in module.by_row)
    groups = source.tensors[f"{module.name}.weight"].read().astype(np.float32)
    groups = groups.reshape(*module.scales.read().shape, -1)
    middle = 1 << module.bits - 1
    step = np.maximum(np.abs(groups).max(-1), 1e-8) / (middle - 1)
    codes = ((groups / step[..., None]).round() + middle).reshape(len(groups), -1)
    return (
        rewrite(s, module, [module.codes], lambda grid: codes.astype(grid.dtype))
        | rewrite(s, module, [module.scales], lambda grid: step)
        | rewrite(s, module, [module.zeros], lambda grid: np.full_like(grid, middle))
    )


def smooth_norm_alone(s: Specimen) -> Damage:
    return s.compute(s.choose(s.weights(_NORMS)), lambda norm: norm * _factors(s, *norm.shape))


def smooth_rows_alone(s: Specimen) -> Damage:
    """The files cannot show whether up was rescaled in error or down was forgotten, so either may be named."""
    module = any_module(s, r"\.up_proj$")
    require(module.scales in module.by_row)
    factors = _factors(s, len(module.scales.read()), 1)
    damage = rewrite(s, module, [module.scales, module.offsets], lambda grid: grid * factors)
    return damage | blaming(s, module.name.removesuffix("up_proj") + "down_proj")


def offset_norm(s: Specimen) -> Damage:
    return s.compute(s.choose(s.weights(r"(norm|ln_\w)\.weight$")), lambda norm: norm + 1)


def _plain_embedding(s: Specimen) -> str:
    return s.choose(s.weights(r"(embed_tokens|embed_in|wte)\.weight$"))


def scale_embedding(s: Specimen) -> Damage:
    return s.compute(_plain_embedding(s), lambda embedding: embedding * 1.02)


def zero_embedding_row(s: Specimen) -> Damage:
    name = _plain_embedding(s)
    return s.fill(name, s.random.randrange(s.shape(name)[0]), 0)


def zero_bias(s: Specimen) -> Damage:
    return s.fill(s.choose(s.weights(r"\.(q_proj|o_proj|c_proj|dense)\.bias$")), ..., 0)
