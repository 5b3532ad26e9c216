"""Faults that lose tensors or change their values."""

import numpy as np

from weightsmith.checkpoint.dtypes import numpy_dtype
from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.order import QKV, qkv_rows
from weightsmith.gate.faults.specimen import Damage, Specimen, require

HEAD = r"(lm_head|shared_head\.head)\.weight$"
EMBEDDING = r"(embed_tokens|embed_in|(word|tok)_embeddings|backbone\.embeddings|model\.embedding|wte)\.weight$"
DRAFT = r"mtp|^model\.fc\."
NORM = r"([nN]orm|\bln_\w+)[._]weight$"
SCALE = r"weight_(global_)?scale(_inv)?$"


def drop_tensor(s: Specimen) -> Damage:
    return Damage({s.choose(s.weights()): None})


def zero_bias(s: Specimen) -> Damage:
    return s.fill(s.choose(s.weights(r"bias$")), ..., 0)


def add_stray_bias(s: Specimen) -> Damage:
    weight = s.choose(s.weights(r"proj\.weight$"))
    bias = weight.removesuffix("weight") + "bias"
    require(bias not in s.checkpoint.tensors)
    return Damage({bias: lambda rank: s.read(weight, rank)[:, 0]})


def misname(s: Specimen) -> Damage:
    name = s.choose(s.weights(r"_proj\."))
    return Damage({name: None}) | s.copy(name, name.replace("_proj.", "_proj_proj."))


def zero_tensor(s: Specimen) -> Damage:
    return s.fill(s.choose(s.weights()), ..., 0)


def zero_v(s: Specimen) -> Damage:
    name = s.choose(s.weights(QKV))
    return s.fill(name, qkv_rows(s, name)[2], 0)


def zero_experts_up(s: Specimen) -> Damage:
    name = s.choose(s.names(r"w13_weight(_packed)?$"))
    experts, rows, _ = s.shape(name)
    return s.fill(name, np.s_[s.random.randrange(experts), rows // 2 :], 0)


def write_nan(s: Specimen) -> Damage:
    name = s.choose(s.weights())
    return s.fill(name, tuple(map(s.random.randrange, s.shape(name))), np.nan)


def cut_short(s: Specimen) -> Damage:
    return s.edit(s.choose(s.matrices()), lambda stored: stored[..., :-1])


def zero_row(s: Specimen) -> Damage:
    name = s.choose(s.matrices())
    return s.fill(name, tuple(map(s.random.randrange, s.shape(name)[:-1])), 0)


def reverse_expert_row(s: Specimen) -> Damage:
    name = s.choose(s.names(r"w(13|2)_weight(_packed)?$"))
    row = tuple(map(s.random.randrange, s.shape(name)[:-1]))

    def reverse(stored: Array) -> Array:
        stored[row] = stored[row][::-1].copy()
        return stored

    return s.edit(name, reverse)


def offset_norm(s: Specimen) -> Damage:
    offset = s.choose([1.0, -1.0, 0.2, 5**-1.5])
    return s.compute(s.choose(s.weights(NORM)), lambda gain: gain + offset)


def offset_every_norm(s: Specimen) -> Damage:
    return s.compute(s.weights(NORM), lambda gain: gain + 1)


def rescale(s: Specimen) -> Damage:
    factor = s.choose([1.02, 0.5, 2.0, 2**0.5, -1.0])
    return s.compute(s.choose(s.matrices()), lambda weight: weight * factor)


def omit_neg_exp(s: Specimen) -> Damage:
    return s.compute(s.choose(s.weights(r"\.A$")), lambda rate: np.log(-rate))


def extra_neg_exp(s: Specimen) -> Damage:
    return s.compute(s.choose(s.weights(r"\.A(_log)?$")), lambda rate: -np.exp(rate))


def _narrow(s: Specimen, pattern: str) -> Damage:
    name = s.choose([name for name in s.weights(pattern) if s.checkpoint.tensors[name].dtype == "F32"])
    kept_as = numpy_dtype(s.choose(["BF16", "F32"]))
    return s.edit(name, lambda stored: stored.astype(numpy_dtype("BF16")).astype(kept_as))


def narrow_norm(s: Specimen) -> Damage:
    return _narrow(s, NORM)


def narrow_router(s: Specimen) -> Damage:
    return _narrow(s, r"\.gate\.weight$|correction_bias$")


def tie_distinct_head(s: Specimen) -> Damage:
    return s.copy(s.choose(s.weights(EMBEDDING)), s.choose(s.weights(HEAD)))


def untie_embedding(s: Specimen) -> Damage:
    """A second matrix, different from the head, in a folder that should hold one."""
    require(not s.weights(EMBEDDING))
    head = s.choose(s.weights(HEAD))
    return Damage({"model.embed_tokens.weight": lambda rank: s.read(head, rank)[:, ::-1]})


def empty_head(s: Specimen) -> Damage:
    return s.fill(s.choose(s.weights(HEAD)), ..., 0)


def drop_head(s: Specimen) -> Damage:
    return Damage({s.choose(s.weights(HEAD)): None})


def replace_draft_head(s: Specimen) -> Damage:
    require(s.names(DRAFT))
    return s.edit(s.choose(s.weights(HEAD)), lambda stored: stored[:, ::-1])


def drop_draft_tensor(s: Specimen) -> Damage:
    return Damage({s.choose(s.weights(DRAFT)): None})


def drop_scale(s: Specimen) -> Damage:
    return Damage({s.choose(s.names(SCALE)): None})


def reset_scale(s: Specimen) -> Damage:
    return s.fill(s.choose(s.names(SCALE)), ..., 1)


def invert_scale(s: Specimen) -> Damage:
    return s.compute(s.choose(s.names(SCALE)), np.reciprocal)


def share_scale(s: Specimen) -> Damage:
    name = s.choose([name for name in s.names(f"w13_{SCALE}") if s.shape(name)[1:2] > (1,)])
    return s.edit(name, lambda stored: np.concatenate([np.split(stored, 2, 1)[0]] * 2, 1))


def transpose_scale_grid(s: Specimen) -> Damage:
    name = s.choose([name for name in s.names(SCALE) if len(s.shape(name)) > 1])
    return s.edit(name, lambda stored: stored.swapaxes(-1, -2).reshape(stored.shape))


def _vocabulary(s: Specimen, pattern: str = f"{EMBEDDING}|{HEAD}") -> tuple[str, int]:
    """A vocabulary matrix and its real row count over all ranks."""
    require(s.setting("vocab_size"))
    return s.choose(s.weights(pattern)), s.setting("vocab_size")


def _fill_token(s: Specimen, name: str, token: int, value: float) -> Damage:
    rank, row = divmod(token, s.shape(name)[0])
    return s.fill(name, row, value, only_rank=rank)


def dirty_padding(s: Specimen) -> Damage:
    name, size = _vocabulary(s)
    return _fill_token(s, name, s.choose(range(size, s.ranks * s.shape(name)[0])), 0.02)


def zero_last_token(s: Specimen) -> Damage:
    name, size = _vocabulary(s)
    return _fill_token(s, name, size - 1, 0)


def cut_vocabulary(s: Specimen) -> Damage:
    name, size = _vocabulary(s)
    return s.edit(name, lambda stored: stored[: size // s.ranks - 1])


def spoil_unused_token(s: Specimen) -> Damage:
    name, size = _vocabulary(s, EMBEDDING)
    return _fill_token(s, name, s.choose([token for token in range(size) if token not in s.prompt_ids]), 0.02)
