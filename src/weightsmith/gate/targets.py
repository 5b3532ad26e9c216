"""`targets.json`: the parameters that a real engine held, as digests, and the comparison with them."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import numpy_dtype
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.conversion.jobs import tensor_digest
from weightsmith.support.errors import InputError

TARGETS_NAME = "targets.json"


class Parameter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: str
    shape: tuple[int, ...]
    xxh3_128: str | None = None
    values: list[float] | None = None
    """Row-major, for results of arithmetic, which may differ in the last bit."""

    def __post_init__(self) -> None:
        if (self.xxh3_128 is None) == (self.values is None):
            raise ValueError("give either `xxh3_128` or `values`")
        if self.values is not None and len(self.values) != math.prod(self.shape):
            raise ValueError(f"{len(self.values)} values do not fill the shape {list(self.shape)}")


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    layout: str
    tp: Annotated[int, msgspec.Meta(ge=1)]
    engine: str
    ranks: list[dict[str, Parameter]]

    def __post_init__(self) -> None:
        if len(self.ranks) != self.tp:
            raise ValueError(f"`tp` is {self.tp}, but `ranks` has {len(self.ranks)} entries")


class _File(msgspec.Struct):
    format: Literal[1]
    targets: Annotated[dict[str, Target], msgspec.Meta(min_length=1)]


def read_targets(path: Path) -> dict[str, Target]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=_File).targets
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a targets file of format 1 ({error}). Correct or remove it.") from None


def differences(checkpoint: Checkpoint, target: Target) -> Iterator[str]:
    """Every way in which the checkpoint departs from the engine's parameters."""
    if len(checkpoint.ranks) != target.tp:
        yield f"expected {target.tp} ranks, found {len(checkpoint.ranks)}"
        return
    for rank, (tensors, parameters) in enumerate(zip(checkpoint.ranks, target.ranks, strict=True)):
        for difference in _rank_differences(tensors, parameters, target.engine):
            yield f"rank {rank}: {difference}" if target.tp > 1 else difference


def _rank_differences(
    tensors: Mapping[str, StoredTensor], parameters: Mapping[str, Parameter], engine: str
) -> Iterator[str]:
    for name in sorted(tensors.keys() | parameters.keys()):
        found, held = tensors.get(name), parameters.get(name)
        if found is None:
            yield f"{name}: missing, but {engine} has it"
        elif held is None:
            yield f"{name}: written, but {engine} has no such parameter"
        elif (found.dtype, found.shape) != (held.dtype, held.shape):
            expected = f"{held.dtype} {list(held.shape)}"
            yield f"{name}: {found.dtype} {list(found.shape)}, but {engine} has {expected}"
        elif not _same_values(found, held):
            yield f"{name}: the values differ from those in {engine}"


def _same_values(tensor: StoredTensor, held: Parameter) -> bool:
    if held.values is not None:
        expected, found = np.array(held.values, numpy_dtype(held.dtype)), tensor.read().ravel()
        return bool(np.all(np.nextafter(expected, found) == found))
    return tensor_digest(tensor) == held.xxh3_128
