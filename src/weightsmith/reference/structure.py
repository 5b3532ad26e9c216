"""Holds a folder to its layout's rules that the maths would not notice: names, shapes, dtypes, replicas."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import torch
from msgspec import structs

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.tensors import Shape, StoredTensor, Table
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.components import scale_problems
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.placement import Gathered
from weightsmith.reference.renames import pair_by_name
from weightsmith.reference.storage import Storage, in_memory, read_tensor
from weightsmith.reference.stored import Band, Buffer, Stored
from weightsmith.reference.weight import Weight

NOT_IN_LAYOUT = "is not part of this layout for this config, so it would be refused or ignored"
_LARGEST_TRANSPOSED = 1 << 30


def inspect_structure(
    binding: Binding, quantized: Mapping[str, Quantized], gathered: Gathered
) -> tuple[list[Table], list[Problem]]:
    """Each rank's tensors with misnamed and transposed ones put right, and every fault."""
    tensors = [stored for stored in binding.tensors() if stored.parts[0].name not in quantized]
    known = {name for stored in tensors for name in stored.names()}
    known |= {buffer.name for buffer in binding.buffers} | binding.copies.keys()
    known |= binding.tolerated
    unknown = dict.fromkeys(name for rank in gathered.ranks for name in rank if name not in known)
    extra = [name for name in unknown if not any(pattern.fullmatch(name) for pattern in binding.ignored)]
    pairs = _likely_names(gathered.ranks, tensors, binding.buffers, extra)
    inspector, problems = _Inspector(gathered.ranks, pairs), list(gathered.problems)
    for stored in tensors:
        if stored.name not in gathered.broken:
            problems += [replace(problem, weights=stored.parts) for problem in inspector.tensor_problems(stored)]
    unreadable = {weight.name for problem in problems if problem.unreadable for weight in problem.weights}
    problems += scale_problems(binding, quantized, gathered.ranks[0], unreadable)
    for buffer in binding.buffers:
        if buffer.name not in gathered.broken:
            problems += inspector.buffer_problems(buffer)
    for name, original in binding.copies.items():
        if not all(
            same_values(rank[name], rank[original]) for rank in gathered.ranks if {name, original} <= rank.keys()
        ):
            explanation = f"differs from {original}, though the config ties them"
            problems.append(Problem(name, Mistake.TIED_HEAD, explanation, other=original))
    misnamed = {problem.tensor for problem in problems if problem.mistake is Mistake.MISNAMED}
    problems += [Problem(name, Mistake.EXTRA, NOT_IN_LAYOUT) for name in extra if name not in misnamed]
    return list(gathered.ranks), problems


def _likely_names(
    ranks: list[dict[str, StoredTensor]], tensors: Iterable[Stored], buffers: Iterable[Buffer], extra: list[str]
) -> dict[str, str]:
    """For a missing name, the extra tensor that has its shape on just the ranks that lack it."""
    if not extra:
        return {}
    shapes = {name: stored.local_shape(stored.over(len(ranks))) for stored in tensors for name in stored.names()}
    shapes |= {buffer.name: buffer.shape for buffer in buffers}
    missing: dict[str, Hashable] = {
        name: tuple(None if name in rank else shape for rank in ranks)
        for name, shape in shapes.items()
        if any(name not in rank for rank in ranks)
    }
    strays = {name: tuple(rank[name].shape if name in rank else None for rank in ranks) for name in extra}
    return pair_by_name(missing, strays)


class _Inspector:
    """Repairs `ranks` in place. A missing tensor is read from the stray one that `pairs` gives for it."""

    def __init__(self, ranks: list[dict[str, StoredTensor]], pairs: Mapping[str, str]) -> None:
        self.ranks, self.pairs = ranks, pairs
        self.storage = Storage(ranks, torch.device("cpu"))

    def tensor_problems(self, stored: Stored) -> list[Problem]:
        found = [problem for name in stored.names() for problem in self._header_problems(stored, name)]
        if any(problem.unreadable for problem in found):
            return found
        value_problem = self._unequal_replicas(stored) or self._added_twice(stored) or self._not_negative(stored)
        value_problem = value_problem or (None if found else self._dirty_padding(stored))
        return [*found, value_problem] if value_problem else found

    def buffer_problems(self, buffer: Buffer) -> Iterator[Problem]:
        name = buffer.name
        if absent := [index for index, rank in enumerate(self.ranks) if name not in rank]:
            yield self._missing(name, absent)
            return
        for tensor in (rank[name] for rank in self.ranks):
            if tensor.shape != buffer.shape:
                yield Problem(name, Mistake.SHAPE, f"has shape {list(tensor.shape)}, expected {list(buffer.shape)}")
            elif tensor.dtype not in buffer.dtypes:
                yield Problem(name, Mistake.DTYPE, f"is {LONG_NAME[tensor.dtype]}, expected {_wanted(buffer.dtypes)}")
            else:
                yield from _wrong_value(buffer, tensor)

    def _header_problems(self, stored: Stored, name: str) -> Iterator[Problem]:
        count = stored.over(len(self.ranks))
        if not all(_divides(weight, count) for weight in stored.stand_ins):
            yield Problem(name, Mistake.RANK_COUNT, f"cannot be split over {count} ranks", unreadable=True)
            return
        shape = stored.local_shape(count)
        if absent := [index for index, rank in enumerate(self.ranks) if name not in rank]:
            problem = self._missing(name, absent)
            yield problem
            if problem.unreadable:
                return
        for index, rank in enumerate(self.ranks[:count]):
            tensor, where = rank[name], f" on rank {index}" if count > 1 else ""
            if tensor.dtype not in stored.dtypes:
                found = f"is {LONG_NAME[tensor.dtype]}{where}, expected {_wanted(stored.dtypes)}"
                yield Problem(name, Mistake.DTYPE, found, unreadable=True)
            elif tensor.shape != shape:
                yield self._misshapen(stored, rank, name, shape, where)
            elif stored.float32 == "required" and ITEMSIZE[tensor.dtype] < 4:
                found = f"is {LONG_NAME[tensor.dtype]}{where}; the engine holds it in float32"
                yield Problem(name, Mistake.NARROWED, found)

    def _missing(self, name: str, absent: list[int]) -> Problem:
        where = f" on rank {', '.join(map(str, absent))}" if len(absent) < len(self.ranks) else ""
        if (other := self.pairs.get(name)) is None:
            return Problem(name, Mistake.MISSING, f"is missing{where}", unreadable=True)
        for index in absent:
            self.ranks[index][name] = self.ranks[index][other]
        explanation = f"is not part of this layout, and may be {name}, which is missing{where}"
        return Problem(other, Mistake.MISNAMED, explanation, repair="under that name", other=name)

    def _misshapen(self, stored: Stored, rank: dict[str, StoredTensor], name: str, shape: Shape, where: str) -> Problem:
        tensor = rank[name]
        found = f"has shape {list(tensor.shape)}{where}, expected {list(shape)}"
        turned = len(shape) > 1 and tensor.shape == (*shape[:-2], shape[-1], shape[-2])
        if turned and tensor.nbytes <= _LARGEST_TRANSPOSED:
            rank[name] = in_memory(name, tensor.dtype, read_tensor(tensor).mT)
            return Problem(name, Mistake.TRANSPOSED, f"is transposed: it {found}", repair="with it transposed back")
        same_rows = len(tensor.shape) == len(shape) > 0 and tensor.shape[1:] == shape[1:]
        if same_rows and stored.rows and len(self.ranks) == 1 and tensor.shape[0] >= stored.parts[0].rows:
            return Problem(name, Mistake.PADDING, f"{found}: the vocabulary is not padded as the engine pads it")
        return Problem(name, Mistake.SHAPE, found, unreadable=True)

    def _unequal_replicas(self, stored: Stored) -> Problem | None:
        count, bands = stored.over(len(self.ranks)), stored.bands(len(self.ranks))
        for band in bands:
            group = 1 if band.weight.split == "first rank" else count // band.weight.pieces(count)
            original = next(other for other in bands if other.weight is band.weight)
            for rank in range(count):
                first = rank - rank % group
                if (band is original and rank == first) or self._same(stored, (original, first), (band, rank)):
                    continue
                found = f"differs between ranks {first} and {rank}, which must hold the same values"
                if band is not original:
                    found = f"must hold {band.weight.name} twice, and its rows from {band.local_start} on differ"
                return Problem(stored.name_of(0), Mistake.REPLICAS_DIFFER, found)
        return None

    def _same(self, stored: Stored, one: tuple[Band, int], other: tuple[Band, int]) -> bool:
        return all(
            same_values(*pair) for pair in zip(self._rows(stored, *one), self._rows(stored, *other), strict=True)
        )

    def _rows(self, stored: Stored, band: Band, rank: int) -> Iterator[StoredTensor]:
        """What one rank holds of a band, expert by expert."""
        height, width = stored.local_size(len(self.ranks))
        for expert in range(band.weight.copies):
            tensor = self.ranks[rank][stored.name_of(expert)]
            if stored.arrange is not None:  # Its rows are not the part's, so all of it is compared, once.
                yield from [tensor] if stored.per_expert or not expert else []
                continue
            row = band.local_start + (0 if stored.per_expert else expert * height)
            start = tensor.start + row * width * ITEMSIZE[tensor.dtype]
            yield structs.replace(tensor, shape=(band.local_rows, width), start=start)

    def _added_twice(self, stored: Stored) -> Problem | None:
        for rank in range(1, stored.over(len(self.ranks))) if stored.stand_ins[0].split == "first rank" else ():
            if read_tensor(self.ranks[rank][stored.name]).float().any():
                found = f"is not zero on rank {rank}: the ranks' results are summed, so only the first may add it"
                return Problem(stored.name, Mistake.TP_SPLIT, found)
        return None

    def _not_negative(self, stored: Stored) -> Problem | None:
        if not stored.exponential or not any(read_tensor(rank[stored.name]).ge(0).any() for rank in self.ranks):
            return None
        found = f"must hold -exp of {stored.parts[0].name}, and has values that are not negative"
        return Problem(stored.name, Mistake.EXP_MISSING, found, unreadable=True)

    def _dirty_padding(self, stored: Stored) -> Problem | None:
        if not (stored.rows and stored.zero_padding):
            return None
        for part, band in zip(stored.parts, stored.bands(len(self.ranks)), strict=True):
            for rank in range(len(self.ranks)):
                start = max(part.rows - rank * band.local_rows, 0)
                if (
                    start < band.local_rows
                    and self.storage.local(stored, rank, 0, start, band.local_rows).float().any()
                ):
                    return Problem(stored.name, Mistake.PADDING, f"has non-zero padding after row {part.rows - 1}")
        return None


def _divides(weight: Weight, ranks: int) -> bool:
    pieces = weight.pieces(ranks)
    if weight.split == "columns":
        return weight.columns % pieces == 0
    return weight.rows % pieces == 0 and weight.heads % pieces == 0 and ranks % pieces == 0


def _wrong_value(buffer: Buffer, tensor: StoredTensor) -> Iterator[Problem]:
    if buffer.value is None:
        return
    values = read_tensor(tensor).double().flatten()
    expected = buffer.value + torch.arange(len(values)) * buffer.counts
    for place in values.ne(expected).nonzero().flatten()[:1].tolist():
        yield Problem(buffer.name, Mistake.BUFFER, f"holds {values[place]:g}, expected {expected[place]:g}")


def _wanted(dtypes: tuple[str, ...]) -> str:
    return LONG_NAME[dtypes[0]] if len(dtypes) == 1 else "a float of 16 bits or more"
