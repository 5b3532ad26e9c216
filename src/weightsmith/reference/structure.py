"""Holds a folder to its layout's rules that the maths would not notice: names, shapes, dtypes, replicas."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.reference.binding import Binding, Buffer, Stored
from weightsmith.reference.model import Weight
from weightsmith.reference.quantized import Quantized
from weightsmith.reference.storage import Storage, in_memory, read_tensor

_CHUNK = 1 << 20
_MOST_RENAMES = 512
_LARGEST_TRANSPOSED = 1 << 30


@dataclass(frozen=True)
class Problem:
    tensor: str
    fault: str
    explanation: str
    weights: tuple[Weight, ...] = ()
    """The logical weights in that tensor."""
    unreadable: bool = False
    repair: str | None = None
    """What was done in memory so that the folder can still be run."""
    other: str | None = None


class Inspection:
    """`ranks` is the folder with misnamed and transposed tensors put right, and `problems` lists all faults."""

    def __init__(
        self,
        binding: Binding,
        quantized: Mapping[str, Quantized],
        ranks: Sequence[Mapping[str, StoredTensor]],
    ) -> None:
        self.binding, self.quantized = binding, quantized
        self.ranks = [dict(rank) for rank in ranks]
        self._storage = Storage(self.ranks, torch.device("cpu"))
        self.problems = self._all_problems()

    def _all_problems(self) -> list[Problem]:
        binding = self.binding
        tensors = [stored for stored in binding.tensors() if stored.parts[0].name not in self.quantized]
        known = {name for stored in tensors for name in stored.names()}
        known |= {buffer.name for buffer in binding.buffers} | binding.copies.keys()
        extra = {name: None for rank in self.ranks for name in rank if name not in known}
        self._extra = [name for name in extra if not any(p.fullmatch(name) for p in binding.ignored)]
        problems = []
        for stored in tensors:
            found = [p for name in stored.names() for p in self._header_problems(stored, name)]
            if not any(problem.unreadable for problem in found):
                found += self._value_problems(stored, padding=not found)
            problems += [replace(problem, weights=stored.parts) for problem in found]
        problems += self._scale_problems({w.name for p in problems if p.unreadable for w in p.weights})
        problems += [p for buffer in binding.buffers for p in self._buffer_problems(buffer)]
        problems += [p for name, original in binding.copies.items() for p in self._copy_problems(name, original)]
        explanation = "is not part of this layout for this config, so it would be refused or ignored"
        return problems + [Problem(name, "extra", explanation) for name in self._extra]

    def _header_problems(self, stored: Stored, name: str) -> Iterator[Problem]:
        count = len(self.ranks)
        if not all(_divides(stored, part, count) for part in stored.parts):
            yield Problem(name, "rank_count", f"cannot be split over {count} ranks", unreadable=True)
            return
        shape = stored.local_shape(count)
        if absent := [index for index, rank in enumerate(self.ranks) if name not in rank]:
            problem = self._missing(name, shape, absent)
            yield problem
            if problem.unreadable:
                return
        for index, rank in enumerate(self.ranks):
            tensor, where = rank[name], f" on rank {index}" if count > 1 else ""
            if tensor.dtype not in stored.dtypes:
                wanted = LONG_NAME[stored.dtypes[0]] if len(stored.dtypes) == 1 else "a float of 16 bits or more"
                found = f"is {LONG_NAME[tensor.dtype]}{where}, expected {wanted}"
                yield Problem(name, "dtype", found, unreadable=True)
            elif tensor.shape != shape:
                yield self._misshapen(stored, rank, name, shape, where)
            elif stored.float32 == "required" and ITEMSIZE[tensor.dtype] < 4:
                yield Problem(name, "narrowed", f"is {LONG_NAME[tensor.dtype]}{where}; the engine holds it in float32")

    def _missing(self, name: str, shape: Shape, absent: list[int]) -> Problem:
        where = f" on rank {', '.join(map(str, absent))}" if len(absent) < len(self.ranks) else ""
        alike = [
            other
            for other in (self._extra if len(self._extra) <= _MOST_RENAMES else ())
            if all(other in self.ranks[r] and self.ranks[r][other].shape == shape for r in absent)
        ]
        if not alike:
            return Problem(name, "missing", f"is missing{where}", unreadable=True)
        prefixed = [other for other in alike if other.endswith(name) or name.endswith(other)]
        other = difflib.get_close_matches(name, prefixed or alike, 1, 0)[0]
        self._extra.remove(other)
        for index in absent:
            self.ranks[index][name] = self.ranks[index][other]
        return Problem(other, "misnamed", f"should be named {name}{where}", repair="under that name", other=name)

    def _misshapen(self, stored: Stored, rank: dict[str, StoredTensor], name: str, shape: Shape, where: str) -> Problem:
        tensor = rank[name]
        found = f"has shape {list(tensor.shape)}{where}, expected {list(shape)}"
        turned = len(shape) > 1 and tensor.shape == (*shape[:-2], shape[-1], shape[-2])
        if turned and tensor.nbytes <= _LARGEST_TRANSPOSED:
            rank[name] = in_memory(name, tensor.dtype, read_tensor(tensor).mT)
            return Problem(name, "transposed", f"is transposed: it {found}", repair="with it transposed back")
        same_rows = len(tensor.shape) == len(shape) > 0 and tensor.shape[1:] == shape[1:]
        if same_rows and stored.rows and len(self.ranks) == 1 and tensor.shape[0] >= stored.parts[0].rows:
            return Problem(name, "padding", f"{found}: the vocabulary is not padded as the engine pads it")
        return Problem(name, "shape", found, unreadable=True)

    def _value_problems(self, stored: Stored, padding: bool) -> Iterator[Problem]:
        count = len(self.ranks)
        for part in stored.parts:
            first, height = stored.first_row(part, count), stored.local_rows(part, count)
            group = count // part.pieces(count)
            for rank in range(count):
                if rank % group and not self._same_rows(stored, rank - rank % group, rank, first, height):
                    found = f"differs between ranks {rank - rank % group} and {rank}, which must hold the same values"
                    yield Problem(stored.name_of(0), "replicas_differ", found)
                    return
                start = max(part.rows - rank * height, 0)
                padded = padding and stored.rows and stored.zero_padding and start < height
                if padded and self._storage.local(stored, rank, 0, start, height).float().any():
                    yield Problem(stored.name, "padding", f"has non-zero padding after row {part.rows - 1}")
                    return

    def _same_rows(self, stored: Stored, one: int, other: int, first: int, height: int) -> bool:
        step = max(1, _CHUNK // stored.local_size(len(self.ranks))[1])
        for expert in range(stored.parts[0].copies):
            for start in range(first, first + height, step):
                span = (expert, start, min(start + step, first + height))
                values = self._storage.local(stored, one, *span).to(torch.float32, copy=True)
                if not _equal(values, self._storage.local(stored, other, *span).float()):
                    return False
        return True

    def _scale_problems(self, unreadable: set[str]) -> Iterator[Problem]:
        """What fusing or splitting must not do to quantised weights."""
        count = len(self.ranks)
        for stored in self.binding.tensors():
            quantized = self.quantized.get(stored.parts[0].name)
            if quantized is None or unreadable & {weight.name for weight in quantized.components}:
                continue
            scales, (height, width) = self.binding.stored[quantized.scale.name], quantized.block
            cut = stored.parts if count > 1 and stored.parts[0].split != "columns" else stored.parts[:-1]
            rows_cut = any(stored.local_rows(part, count) % height for part in cut)
            columns_cut = count > 1 and quantized.scale.split == "columns" and stored.local_size(count)[1] % width
            if len(quantized.scale.shape) == 2 and (rows_cut or columns_cut):
                found = f"has blocks of {height} x {width}, which do not line up with the parts or ranks"
                yield Problem(scales.name_of(0), "scale_blocks", found, scales.parts)
            if quantized.divisor and self.binding.engine and len(stored.parts) > 1:
                divisors = self.binding.stored[quantized.divisor.name]
                values = read_tensor(self.ranks[0][divisors.name]).float()
                if not _equal(values, values[..., :1].expand_as(values)):
                    found = "differs between the fused parts, and the engine applies one value to all of them"
                    yield Problem(divisors.name, "unequal_scales", found, divisors.parts)

    def _buffer_problems(self, buffer: Buffer) -> Iterator[Problem]:
        if absent := [index for index, rank in enumerate(self.ranks) if buffer.name not in rank]:
            yield self._missing(buffer.name, buffer.shape, absent)
            return
        for tensor in (rank[buffer.name] for rank in self.ranks):
            if tensor.shape != buffer.shape:
                yield Problem(buffer.name, "shape", f"has shape {list(tensor.shape)}, expected {list(buffer.shape)}")
            elif tensor.dtype not in buffer.dtypes:
                yield Problem(buffer.name, "dtype", f"is {LONG_NAME[tensor.dtype]}, expected float32")
            elif buffer.value is not None and (values := read_tensor(tensor).float()).ne(buffer.value).any():
                yield Problem(buffer.name, "buffer", f"holds {values.flatten()[0]:g}, expected {buffer.value:g}")

    def _copy_problems(self, name: str, original: str) -> Iterator[Problem]:
        pairs = [(rank[name], rank[original]) for rank in self.ranks if name in rank and original in rank]
        if not all(_same_values(*pair) for pair in pairs):
            yield Problem(name, "tied_head", f"differs from {original}, though the config ties them", other=original)


def _divides(stored: Stored, part: Weight, ranks: int) -> bool:
    pieces = part.pieces(ranks)
    if part.split == "columns":
        return part.columns % pieces == 0
    return (stored.rows or part.rows) % pieces == 0 and part.heads % pieces == 0 and ranks % pieces == 0


def _same_values(one: StoredTensor, other: StoredTensor) -> bool:
    size = other.nbytes // ITEMSIZE[other.dtype]
    spans = ((at, min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))
    return one.shape == other.shape and all(
        (one.read(*span).astype("float32") == other.read(*span).astype("float32")).all() for span in spans
    )


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    """NaN equals NaN here: it is reported as what it is when the weight is read."""
    return torch.allclose(one, other, rtol=0, atol=0, equal_nan=True)
