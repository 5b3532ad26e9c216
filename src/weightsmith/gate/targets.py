"""`targets.json`: the parameters that a real engine held, as digests, and the comparison with them."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from weightsmith.checkpoint.comparing import flat_pieces
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import numpy_dtype
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.conversion.jobs import tensor_digest
from weightsmith.support.errors import InputError, cause
from weightsmith.support.versions import require_readable, version_of

TARGETS_NAME = "targets.json"
TARGETS_FORMAT = 1


class Parameter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: str
    shape: tuple[int, ...]
    xxh3_128: str | None = None
    sha256: str | None = None
    values: list[float] | None = None
    """Row-major, for results of arithmetic, which may differ in the last bit."""

    def __post_init__(self) -> None:
        if [self.xxh3_128, self.sha256, self.values].count(None) != 2:
            raise ValueError("give one of `xxh3_128`, `sha256` and `values`")
        if self.values is not None and len(self.values) != math.prod(self.shape):
            raise ValueError(f"{len(self.values)} values do not fill the shape {list(self.shape)}")


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    layout: str
    tp: Annotated[int, msgspec.Meta(ge=1)]
    engine: str
    ranks: list[dict[str, Parameter]]
    """Stage by stage."""
    pp: Annotated[int, msgspec.Meta(ge=1)] = 1
    ep: bool = False
    redundant_experts: Annotated[int, msgspec.Meta(ge=0)] = 0

    @property
    def parallelism(self) -> Parallelism:
        return Parallelism(self.tp, self.pp, self.ep, self.redundant_experts)

    def __post_init__(self) -> None:
        if len(self.ranks) != self.tp * self.pp:
            raise ValueError(f"`tp` is {self.tp} and `pp` is {self.pp}, but `ranks` has {len(self.ranks)} entries")


class _File(msgspec.Struct):
    targets: Annotated[dict[str, Target], msgspec.Meta(min_length=1)]


def read_targets(path: Path) -> dict[str, Target]:
    try:
        text = path.read_text("utf-8-sig")
        require_readable(path, "targets file", version_of(text), TARGETS_FORMAT)
        return msgspec.json.decode(text, type=_File).targets
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a targets file ({cause(error)}). Correct or remove it.") from None


def differences(checkpoint: Checkpoint, target: Target) -> Iterator[str]:
    """Every way in which the checkpoint departs from the engine's parameters."""
    if len(checkpoint.ranks) != len(target.ranks):
        yield f"expected {len(target.ranks)} ranks, found {len(checkpoint.ranks)}"
        return
    for (rank, tensors), parameters in zip(checkpoint.ranks.items(), target.ranks, strict=True):
        place = target.parallelism.place(rank).removeprefix(" on ").strip()
        for difference in _rank_differences(tensors, parameters, target.engine):
            yield f"{place}: {difference}" if place else difference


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
    if held.sha256 is not None:
        digest = hashlib.sha256()
        for piece in flat_pieces(tensor):
            digest.update(piece.tobytes())
        return digest.hexdigest() == held.sha256
    return tensor_digest(tensor) == held.xxh3_128
