"""The source's numbers under the names, and in the arrangement, that a copy has."""

from collections.abc import Iterator
from functools import lru_cache, partial

from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.experts import SplitStack, split_stacks
from weightsmith.reference.computed import computed, turned_rows
from weightsmith.reference.reader import Rows
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.verification.lossy.pairs import pairs_of
from weightsmith.verification.stored_view import StoredView


def counterparts(copy: Subject, source: Subject) -> dict[str, StoredTensor]:
    """By the copy's names. A tensor with a fault in its structure has none."""
    tensors, theirs = copy.checkpoint.tensors, source.checkpoint.tensors
    found = {pair.tensor.name: pair.unrounded() for pair in pairs_of(copy, source)}
    stacks = {stack.stored: stack for stack in split_stacks(copy.binding)}
    for stored in copy.binding.tensors():
        if all(w.name in source.binding.stored and source.model.weights[w.name].shape == w.shape for w in stored.parts):
            if stored in stacks:
                found.update(_split_alike(source, stacks[stored]))
            else:
                found.update(_as_stored(copy, source, stored) or _by_weights(source, stored))
    found.update({name: theirs[name] for name in copy.unread if name in theirs})
    found.update({name: found[twin] for name, twin in copy.binding.copies.items() if twin in found})
    return {
        name: tensor
        for name, tensor in found.items()
        if name in tensors and tensor.shape == tensors[name].shape and {tensor.dtype, tensors[name].dtype} <= {*FLOATS}
    }


def _as_stored(copy: Subject, source: Subject, stored: Stored) -> dict[str, StoredTensor]:
    """Where both hold the same weights in the same way, whatever that is."""
    other = source.binding.stored[stored.parts[0].name]
    ours, theirs = _files_names(copy, stored), _files_names(source, other)
    ways = [([part.name for part in each.parts], each.transposed) for each in (stored, other)]
    alike = copy.layout == source.layout or (_is_plain(copy, stored) and _is_plain(source, other))
    if not alike or source.checkpoint.rank_files or ways[0] != ways[1] or len(ours) != len(theirs):
        return {}
    tensors = source.checkpoint.tensors
    return {name: tensors[own] for name, own in zip(ours, theirs, strict=True) if own in tensors}


def _is_plain(subject: Subject, stored: Stored) -> bool:
    """Whether its tensors hold the weights' rows and no more."""
    rearranged = stored.order is not None or stored.arrange or stored.shape or stored.rows or stored.transposed
    changed = stored.offset or stored.logarithm or stored.exponential
    return not (rearranged or changed or stored.name_of(0) in subject.binding.assemblies)


def _files_names(subject: Subject, stored: Stored) -> list[str]:
    assemblies = subject.binding.assemblies
    return [each for name in stored.names() for each in (assemblies[name].sources if name in assemblies else [name])]


def _by_weights(source: Subject, stored: Stored) -> Iterator[tuple[str, StoredTensor]]:
    """What has no plain pair: experts that are each a tensor of their own, and turned ones."""
    first, rows = stored.parts[0], StoredView(source.reader, stored).rows
    shape = sum(part.rows for part in stored.parts), first.columns
    if stored.per_expert and len(first.shape) == 2 and not stored.arrange:
        for expert, name in enumerate(stored.names()):
            yield name, computed(name, shape, source.checkpoint.location, partial(_of_expert, rows, expert))
    elif stored.transposed:
        turned = turned_rows(partial(_on_cpu, rows), shape[0])
        yield stored.name, computed(stored.name, stored.local_shape(1), source.checkpoint.location, turned)


def _split_alike(source: Subject, stack: SplitStack) -> Iterator[tuple[str, StoredTensor]]:
    rows, (_, height, width) = StoredView(source.reader, stack.stored).rows, stack.stored.local_shape(1)

    def stacked(expert: int, start: int, stop: int) -> Tensor:
        if stack.stored.parts[0].experts:
            return rows(expert, start, stop).cpu()
        return whole(expert)[start:stop]

    @lru_cache(maxsize=1)
    def whole(expert: int) -> Tensor:
        """Where the stack is one weight, each expert is a row of it."""
        return rows(0, expert, expert + 1).cpu().view(height, width)

    outputs = turned_rows(stacked, height) if stack.turned else stacked
    for expert, names in enumerate(stack.names):
        for place, name in enumerate(names):
            own = partial(_from_row, outputs, expert, place * stack.shape[0])
            yield name, computed(name, stack.shape, source.checkpoint.location, own)


def _from_row(rows: Rows, expert: int, first: int, _: int, start: int, stop: int) -> Tensor:
    return rows(expert, first + start, first + stop)


def _of_expert(rows: Rows, expert: int, _: int, start: int, stop: int) -> Tensor:
    return rows(expert, start, stop).cpu()


def _on_cpu(rows: Rows, expert: int, start: int, stop: int) -> Tensor:
    return rows(expert, start, stop).cpu()
