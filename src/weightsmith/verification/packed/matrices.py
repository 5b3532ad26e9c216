"""A copy's matrices and vectors beside the source's. A matrix here is [outputs, inputs], as its quantiser saw it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.catalogue import terms_of
from weightsmith.reference.codecs.packed.reading import elements
from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.computed import SLICE, turned_rows
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import read_tensor, torch_dtype

_HALVES = (torch.bfloat16, torch.float16)


@dataclass(frozen=True, eq=False)
class Matrix:
    tensor: StoredTensor
    """Decoded, if it is quantised."""
    module: PackedModule | None
    expert: int
    rows: int
    columns: int
    original: Rows

    @property
    def name(self) -> str:
        return self.tensor.name

    def name_of(self, part: Member) -> str:
        """A tensor that the folder does hold."""
        return self.module.parts.get(part, self.module.parts[Member.CODES]).name if self.module else self.name

    def terms(self, start: int, stop: int) -> Terms | None:
        return terms_of(self.module, self.expert, start, stop) if self.module else None

    def found(self, start: int, stop: int) -> Tensor:
        terms = self.terms(start, stop)
        return terms.values() if terms else _rows(self.tensor, self.expert, start, stop)

    def source(self, start: int, stop: int) -> Tensor:
        return self.original(self.expert, start, stop)

    def spans(self) -> Iterator[tuple[int, int]]:
        height = max(32, SLICE // self.columns // 32 * 32)
        return ((start, min(start + height, self.rows)) for start in range(0, self.rows, height))


@dataclass(frozen=True, eq=False)
class Vector:
    name: str
    found: Tensor
    source: Tensor


@dataclass(frozen=True)
class SideBySide:
    matrices: list[Matrix]
    """The quantised ones, and plain ones that differ from the source's."""
    changed: dict[str, Vector]
    cast: list[str]
    """Plain tensors that are the source's, rounded to 16 bits."""
    originals: Mapping[str, StoredTensor]


def pair_up(copy: Unpacked, originals: Mapping[str, StoredTensor]) -> SideBySide:
    pairing = SideBySide([], {}, [], originals)
    for name, original in originals.items():
        tensor, module = copy.tensors[name], copy.packing.modules.get(name)
        if module:
            pairing.matrices.extend(_matrices(tensor, module, original))
        elif len(tensor.shape) > 1 and not _is_cast(tensor, original, 1):
            pairing.matrices.extend(_matrices(tensor, None, original) if len(tensor.shape) <= 3 else ())
        elif len(tensor.shape) == 1 and not _is_cast(tensor, original):
            vector = Vector(name, read_tensor(tensor).float(), read_tensor(original).float())
            if _is_rounded_with_its_one(vector, torch_dtype(tensor.dtype)):
                pairing.cast.append(name)
            else:
                pairing.changed[name] = vector
        elif tensor.dtype != original.dtype and _is_cast(tensor, original):
            pairing.cast.append(name)
    return pairing


def _matrices(tensor: StoredTensor, module: PackedModule | None, original: StoredTensor) -> Iterator[Matrix]:
    *experts, rows, columns = module.shape if module else tensor.shape
    plain: Rows = partial(_rows, original)
    read = turned_rows(plain, columns) if module and module.turned else plain
    return (Matrix(tensor, module, expert, rows, columns, read) for expert in range(torch.Size(experts).numel()))


def _rows(tensor: StoredTensor, expert: int, start: int, stop: int) -> Tensor:
    height, width = tensor.shape[-2:]
    return elements(tensor, (expert * height + start) * width, (stop - start) * width).view(-1, width).float()


def _is_rounded_with_its_one(norm: Vector, dtype: torch.dtype) -> bool:
    """llm-compressor adds the 1 to a norm that has one while it calibrates, and takes it off again."""
    return norm.name.endswith("weight") and ((norm.source + 1).to(dtype).float() - 1).to(dtype).float().equal(
        norm.found
    )


def _is_cast(tensor: StoredTensor, original: StoredTensor, slices: int | None = None) -> bool:
    """A quantiser may load the source in one type of 16 bits, and save it in another or a wider one."""
    count, dtype = torch.Size(tensor.shape).numel(), torch_dtype(tensor.dtype)
    ways = [dtype, *_HALVES] if tensor.dtype != original.dtype else [dtype]
    for first in range(0, count, SLICE)[:slices]:
        found, right = (elements(each, first, min(SLICE, count - first)) for each in (tensor, original))
        if not (ways := [through for through in ways if right.to(through).to(dtype).equal(found)]):
            return False
    return True
