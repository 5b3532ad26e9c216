"""Undoes pipeline and expert parallelism as the binding describes them, and reports what is out of place.

What is left is one table for each tensor-parallel rank, in which every tensor of experts is whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.assembly import Misfit
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.stored import Buffer, Slots, Stored
from weightsmith.support.folding import spans


@dataclass
class Gathered:
    ranks: list[dict[str, StoredTensor]]
    problems: list[Problem] = field(default_factory=list)
    broken: set[str] = field(default_factory=set)
    """Names that `problems` has said all there is to say of."""


@dataclass(frozen=True, eq=False)
class ExpertStore:
    """A stack of experts that lie in different ranks' files."""

    experts: Sequence[StoredTensor]

    @property
    def path(self) -> str:
        return self.experts[0].store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        size = self.experts[0].nbytes
        while len(buffer):
            expert, within = divmod(offset, size)
            count = min(len(buffer), size - within)
            self.experts[expert].read_into(within, buffer[:count])
            offset, buffer = offset + count, buffer[count:]


def gather(checkpoint: Checkpoint, binding: Binding, quantized: Mapping[str, Quantized]) -> Gathered:
    split = binding.parallelism
    gathered = Gathered([{} for _ in range(split.tp)])
    for rank, table in reversed(list(checkpoint.ranks.items())):
        gathered.ranks[rank.tensor].update(table)
    _assemble(binding, gathered)
    if split.pp == 1 and not split.ep:
        return gathered
    # A quantised weight is held as its components, which have entries of their own.
    held: list[Stored | Buffer] = [stored for stored in binding.tensors() if stored.parts[0].name not in quantized]
    for each in (*held, *binding.buffers):
        weights = each.parts if isinstance(each, Stored) else ()
        of_layer = (each.beside,) if isinstance(each, Buffer) and each.beside else weights
        for name in each.names():
            if split.pp > 1:
                misplaced = _pick_stage(checkpoint, gathered, name, each.stages)
                gathered.problems += [replace(problem, weights=of_layer) for problem in misplaced]
            if each.slots:
                misfits = _stack_experts(gathered, name, each.slots)
                gathered.problems += [replace(problem, weights=weights) for problem in misfits]
    return gathered


def _assemble(binding: Binding, gathered: Gathered) -> None:
    parts = {stored.name: stored.parts for stored in binding.tensors()} if binding.assemblies else {}
    for table in gathered.ranks:
        given = {n: table.pop(n) for each in binding.assemblies.values() for n in each.sources if n in table}
        for name, assembly in binding.assemblies.items():
            lacking = [source for source in assembly.sources if source not in given]
            found = [(source, Mistake.MISSING, "is missing") for source in lacking]
            try:
                table |= {} if lacking else {name: assembly.make({each: given[each] for each in assembly.sources})}
            except Misfit as misfit:
                found = [(misfit.tensor or name, Mistake.SHAPE, str(misfit))]
            gathered.problems += [Problem(*each, parts.get(name, ()), unreadable=True) for each in found]
            gathered.broken.update([name] if found else ())


def _pick_stage(checkpoint: Checkpoint, gathered: Gathered, name: str, due: Sequence[int]) -> Iterator[Problem]:
    stages = sorted({rank.stage for rank, table in checkpoint.ranks.items() if name in table})
    for tensor, table in enumerate(gathered.ranks):
        copies = [found for stage in due if (found := checkpoint.ranks[Rank(tensor, stage)].get(name))]
        if copies:
            table[name] = copies[0]
        if not all(same_values(copies[0], copy) for copy in copies[1:]):
            yield Problem(name, Mistake.REPLICAS_DIFFER, "differs between stages, which must hold the same values")
    if stages and stages != list(due):
        explanation = f"is in pipeline stage {spans(stages)}, and belongs in stage {spans(due)}"
        yield Problem(name, Mistake.WRONG_STAGE, explanation, repair="with it read from where it belongs")


def _stack_experts(gathered: Gathered, name: str, slots: Slots) -> list[Problem]:
    tensors = [table[name] for table in gathered.ranks if name in table]
    if not tensors:
        return []  # It may be there under another name, which the inspection of the structure will find.
    if problem := _misfit(name, [table.get(name) for table in gathered.ranks], slots):
        gathered.broken.add(name)
        return [problem]
    experts: dict[int, StoredTensor] = {}
    problems = []
    for rank, (tensor, own) in enumerate(zip(tensors, slots, strict=True)):
        for slot, expert in enumerate(own):
            one = structs.replace(tensor, shape=tensor.shape[1:], start=tensor.start + slot * tensor.nbytes // len(own))
            if expert in experts and not same_values(experts[expert], one):
                explanation = f"has a spare slot ({slot} on rank {rank}) that must be a copy of expert {expert}"
                problems.append(Problem(name, Mistake.REPLICAS_DIFFER, explanation))
            experts.setdefault(expert, one)
    store = ExpertStore([experts[expert] for expert in range(len(experts))])
    whole = StoredTensor(name, tensors[0].dtype, (len(experts), *tensors[0].shape[1:]), store, 0)
    for table in gathered.ranks:
        table[name] = whole
    return problems[:1]


def _misfit(name: str, tensors: Sequence[StoredTensor | None], slots: Slots) -> Problem | None:
    first = tensors[0]
    for rank, (tensor, own) in enumerate(zip(tensors, slots, strict=True)):
        if tensor is None or first is None:
            return Problem(name, Mistake.MISSING, f"is missing on rank {rank}", unreadable=True)
        if tensor.shape != (len(own), *first.shape[1:]) or not tensor.nbytes:
            explanation = f"has shape {list(tensor.shape)} on rank {rank}, which must hold {len(own)} whole experts"
            return Problem(name, Mistake.SHAPE, explanation, unreadable=True)
        if tensor.dtype != first.dtype:
            return Problem(name, Mistake.DTYPE, f"has another dtype on rank {rank} than on rank 0", unreadable=True)
    return None
