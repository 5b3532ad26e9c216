"""The checkpoint that a right merge gives.

Right merges differ in their last bits. So beside a copy, it has the copy's value wherever that is one of them, and
every other check can then ask for equality.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial

import torch
from msgspec import structs
from torch import Tensor

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import ITEMSIZE, parse_dtype
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.assembly import join_rows
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.ggml import DecodedStore
from weightsmith.reference.computed import computed, turned_rows
from weightsmith.reference.loader import Loader, bind
from weightsmith.reference.merging.change import Change
from weightsmith.reference.merging.parameters import Parameters
from weightsmith.reference.merging.reading import changes_of, stored_rows, unchanged
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError

_TIE = "tie_word_embeddings"


@dataclass(frozen=True)
class Merged(Checkpoint):
    changes: Mapping[str, Change] = field(default_factory=dict)
    """By logical weight."""
    beside: Callable[[Subject | None, bool], "Merged"] = field(kw_only=True)
    """Takes a copy, and whether it was cast on purpose. With a cast and no copy, nothing is rounded."""


def merged(loader: Loader, base: Subject) -> Merged:
    """`base` is a sound source whose checkpoint has the adapter."""
    assert base.checkpoint.adapter
    parameters = Parameters(loader, base)
    changes = changes_of(base.checkpoint.adapter, parameters)
    touched = [group for group in parameters.ties if any(weight.name in changes for weight in group)]
    changes |= {w.name: unchanged(parameters, w) for group in touched for w in group if w.name not in changes}
    parted = not all(_are_equal([changes[weight.name] for weight in group]) for group in touched)

    def build(copy: Subject | None, is_cast: bool) -> Merged:
        untied = parted or bool(touched and copy and not copy.binding.tied)
        # The config has one switch for all that it ties, a head's bias too.
        apart = {w.name: unchanged(parameters, w) for group in parameters.ties for w in group} if untied else {}
        config = _config(base, changes, untied)
        binding = bind(replace(base.checkpoint, optional_config=config), base.family, HF, None, as_source=True)
        tensors = _Merger(parameters, apart | changes, copy, is_cast).tensors(binding)
        own = {each.name: getattr(base.checkpoint, each.name) for each in fields(Checkpoint)}
        own |= {"ranks": {ONLY_RANK: tensors}, "optional_config": config, "adapter": None}
        return Merged(**own, changes=changes, beside=build)

    return build(None, False)


def is_noisy(copy: Subject, weight: Weight) -> bool:
    """Whether a quantiser has rounded it."""
    tensor = copy.checkpoint.tensors.get(copy.stored(weight).name_of(0))
    in_blocks = tensor is not None and isinstance(tensor.store, DecodedStore)
    return in_blocks or weight.name in copy.reader.quantized or weight.name in copy.unpacked


def counterpart(copy: Subject, weight: Weight) -> Weight | None:
    """The copy's own weight of that name, if it can be read and compared."""
    own = copy.model.weights.get(weight.name) if weight.name in copy.binding.stored else None
    alike = own and (own.shape, own.copies) == (weight.shape, weight.copies)
    return own if alike and weight.name not in copy.unreadable else None


def _are_equal(changes: Sequence[Change]) -> bool:
    first, *others = changes
    return all(
        other.weight.shape == first.weight.shape
        and all(_are_close(first.exact(0, *span), other.exact(0, *span)) for span in first.spans())
        for other in others
    )


def _are_close(one: Tensor, other: Tensor) -> bool:
    """A head and an embedding multiply the same factors in another order."""
    return bool((one - other).abs().max() <= 1e-6 * one.abs().max())


def _config(base: Subject, changes: Mapping[str, Change], untied: bool) -> Config:
    config, resized = base.checkpoint.config, {each.weight.rows for each in changes.values() if each.base is None}
    stated: dict[str, object] = {"vocab_size": max(resized)} if resized else {}
    stated |= {_TIE: False} if untied else {}
    if not stated:
        return config
    text = config.raw.get(TEXT_CONFIG)
    if not isinstance(text, dict):
        return Config.of({**config.raw, **stated}, config.path)
    outer = {key: value for key, value in stated.items() if key in config.raw or key == _TIE}
    return Config.of({**config.raw, **outer, TEXT_CONFIG: {**text, **stated}}, config.path)


@dataclass(frozen=True)
class _Merger:
    parameters: Parameters
    changes: Mapping[str, Change]
    copy: Subject | None
    is_cast: bool

    def tensors(self, binding: Binding) -> dict[str, StoredTensor]:
        tensors = dict(self.parameters.base.checkpoint.tensors)
        for stored in binding.tensors():
            if any(part.name in self.changes for part in stored.parts):
                assembly = binding.assemblies.get(stored.name_of(0))
                if (assembly and assembly.make is not join_rows) or stored.order is not None:
                    raise InputError(
                        f"{self.parameters.base.checkpoint.location}: changes {stored.name}, which transformers "
                        "rearranges as it loads the base. Load the base, save it with save_original_format=False, "
                        "and give that as --base."
                    )
                made = dict(self._holding(stored))
                tensors.update(
                    _cut_as(made[stored.name], map(tensors.__getitem__, assembly.sources)) if assembly else made
                )
        twins = {name: tensors[twin] for name, twin in binding.copies.items() if name in tensors and twin in tensors}
        before = self.parameters.base.checkpoint.tensors
        return tensors | {n: structs.replace(t, name=n) for n, t in twins.items() if t is not before.get(t.name)}

    def _holding(self, stored: Stored) -> Iterator[tuple[str, StoredTensor]]:
        base, first = self.parameters.base, stored.parts[0]
        changes = [self.changes.get(part.name) or unchanged(self.parameters, part) for part in stored.parts]
        height = sum(change.weight.rows for change in changes)
        if any(change.weight.shape != part.shape for change, part in zip(changes, stored.parts, strict=True)):
            raise InputError(
                f"{base.checkpoint.location}: has another vocabulary than its base, and no {stored.name} for it. "
                "Save the adapter again with save_embedding_layers=True."
            )
        as_base = not self.is_cast and {self._own_dtype(change) for change in changes} == {changes[0].dtype}
        rows: Rows = partial(self._joined, changes)
        size = height, first.columns
        if stored.transposed or stored.arrange:
            rows, size = turned_rows(rows, height), size[::-1]
        for expert, name in enumerate(stored.names()):
            own, copies = (partial(_of_expert, rows, expert), 1) if stored.per_expert else (rows, first.copies)
            dtype = changes[0].dtype if as_base else "F32"
            tensor = computed(name, (copies, *size), base.checkpoint.location, own, dtype=dtype)
            yield name, structs.replace(tensor, shape=stored.local_shape(1))

    def _joined(self, changes: Sequence[Change], expert: int, start: int, stop: int) -> Tensor:
        pieces, top = [], 0
        for change in changes:
            low, high = max(start - top, 0), min(stop - top, change.weight.rows)
            if low < high:
                pieces.append(self._rounded(change, expert, low, high))
            top += change.weight.rows
        return torch.cat(pieces) if len(pieces) > 1 else pieces[0]

    def _rounded(self, change: Change, expert: int, start: int, stop: int) -> Tensor:
        exact, result = change.exact(expert, start, stop), self._result_dtype(change)
        ours = exact.to(torch_dtype(result)).float()
        if self.copy is None or (own := self._plain_counterpart(change)) is None:
            return ours
        found, dtype = stored_rows(self.copy, own, expert, start, stop), self.copy.dtype(own, expert)
        # Rounding a float32 base is a cast like any other, which the usual checks repeat if it was meant.
        written = ours.to(torch_dtype(dtype)).float() if ITEMSIZE[dtype] < ITEMSIZE[change.dtype] else ours
        differing = found.view(torch.int32) != written.view(torch.int32)  # A zero's sign counts, as in a digest.
        for way in change.ways(dtype):
            if not differing.any():
                break
            if way is change or way.resembles(found, expert, start, [dtype, result]):
                wanted = exact if way is change else way.exact(expert, start, stop)
                right = differing & way.allows(found, wanted, expert, start, [dtype, result])
                ours, differing = found.where(right, ours), differing & ~right
        return ours

    def _result_dtype(self, change: Change) -> str:
        """Our own merge into a 16-bit base is rounded straight to its `--dtype`, even where a layout widens it."""
        if self.copy is None:
            return "F32" if self.is_cast else change.dtype
        manifest = self.copy.checkpoint.manifest
        return (
            parse_dtype(manifest.dtype) if manifest and manifest.dtype and ITEMSIZE[change.dtype] < 4 else change.dtype
        )

    def _plain_counterpart(self, change: Change) -> Weight | None:
        """One whose stored numbers mean what the base's do."""
        if self.copy is None or change.weight.name not in self.changes:
            return None
        own = counterpart(self.copy, change.weight)
        if own is None or is_noisy(self.copy, own):
            return None
        return own if self.copy.stored(own).arithmetic == self.parameters.base.stored(own).arithmetic else None

    def _own_dtype(self, change: Change) -> str:
        own = self._plain_counterpart(change)
        return self.copy.dtype(own) if self.copy and own else change.dtype


def _cut_as(whole: StoredTensor, pieces: Iterable[StoredTensor]) -> dict[str, StoredTensor]:
    """For a parameter that the base's file holds as several tensors, one's rows after another's."""
    found, start = {}, 0
    for piece in pieces:
        found[piece.name] = structs.replace(whole, name=piece.name, shape=piece.shape, start=start)
        start += found[piece.name].nbytes
    return found


def _of_expert(rows: Rows, expert: int, _: int, start: int, stop: int) -> Tensor:
    return rows(expert, start, stop)
