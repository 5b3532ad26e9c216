"""Signs that a ZeRO folder mixes the files of different steps or runs, from which no model that ever existed comes."""

import math
import struct
from collections.abc import Collection, Sequence

from weightsmith.checkpoint.containers.container import MIXED_SAVES
from weightsmith.checkpoint.containers.zero_files import MasterStates, ModelStates
from weightsmith.checkpoint.joined import RunsStore
from weightsmith.checkpoint.tensors import Store, Table, read_bytes
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_SAMPLE = 256
_SAMPLES_OF_A_RANK = 8
_SPACING = {"BF16": 2**-7, "F16": 2**-10, "F32": 0.0}
"""Between neighbouring values, at most, as a share of their size."""
_SMALLEST = 2**-24


def require_alike(first: ModelStates | MasterStates, other: ModelStates | MasterStates) -> None:
    ours, theirs = _facts(first), _facts(other)
    for what, expected in ours.items():
        if (found := theirs[what]) != expected and None not in (found, expected):
            values = f": {found:g}, against {expected:g}" if isinstance(expected, int | float) else ""
            raise InputError(f"{other.path}: differs from {first.path.name} in its {what}{values}. {MIXED_SAVES}")


def _facts(file: ModelStates | MasterStates) -> dict[str, object]:
    if isinstance(file, MasterStates):
        dtypes = [flat.dtype for flat in file.flats]
        return {"stage": file.stage, "ranks": file.ranks, "step": file.step, "groups": dtypes, "padding": file.paddings}
    parameters = [[list(group.items()) for group in file.groups or ()], file.frozen_shapes]
    return {"step": file.step, "count of samples": file.samples, "parameters": parameters}


def lists_other_fragments(master: MasterStates, model: ModelStates, before: Sequence[int]) -> bool:
    """Stages 1 and 2: whether it seems to be another rank's file. With `round_robin_gradients` all of them do."""
    groups = model.groups or []
    paddings = master.paddings or [(0,) * len(group) for group in groups]
    if len(master.flats) != len(groups) or list(map(len, paddings)) != list(map(len, groups)):
        raise InputError(f"{master.path}: has other groups of parameters than {model.path.name}. {MIXED_SAVES}")
    for index, (shapes, gaps, flat) in enumerate(zip(groups, paddings, master.flats, strict=True)):
        offset = -before[index]
        for (name, shape), gap in zip(shapes.items(), gaps, strict=True):
            low, high = max(offset, 0), min(offset + math.prod(shape), flat.shape[0])
            if (stated := master.placed.get((index, name))) and stated[1] and stated != (low, high - low):
                return True
            offset += math.prod(shape) + gap
    return False


def check_against_module(trained: Table, model: ModelStates, suspects: Collection[str]) -> list[str]:
    """Stages 1 and 2 also save the whole model, rounded from the masters. Samples of each rank are held to it."""
    samples: dict[str, list[bool]] = {}
    for name, tensor in trained.items():
        copy = model.module.get(name)
        if copy and copy.shape != tensor.shape and math.prod(copy.shape):
            raise InputError(
                f"{model.path}: gives {name} the shapes {list(copy.shape)} and {list(tensor.shape)}. Save it again."
            )
        if not copy or copy.shape != tensor.shape or copy.dtype not in _SPACING or tensor.dtype != "F32":
            continue
        assert isinstance(tensor.store, RunsStore)
        for store, edge in zip(tensor.store.stores, tensor.store.edges, strict=False):
            if len(own := samples.setdefault(store.path, [])) < _SAMPLES_OF_A_RANK:
                _, start, size = next(iter(tensor.store.runs(edge, min(4 * _SAMPLE, tensor.nbytes - edge))))
                width = copy.nbytes // math.prod(copy.shape)
                masters = _floats(store, start, size // 4, "F32")
                rounded = _floats(copy.store, copy.start + edge // 4 * width, size // 4, copy.dtype)
                own.append(_is_rounded(masters, rounded, _SPACING[copy.dtype]))
    stale = [path for path, own in samples.items() if 2 * sum(own) < len(own)]
    if misplaced := [path for path in stale if path in suspects]:
        raise InputError(f"{listing(misplaced, 3)}: holds another part of the weights than its rank's. {MIXED_SAVES}")
    if stale and len(stale) < len(samples):
        raise InputError(
            f"{listing(stale, 3)}: its weights are not those that {model.path.name} was rounded from, while other "
            f"ranks' are. {MIXED_SAVES}"
        )
    note = f"The copy of the weights in {model.path.name} is of another step; the ranks' masters are used."
    return [note] if stale else []


def _is_rounded(masters: Sequence[float], rounded: Sequence[float], spacing: float) -> bool:
    """A whole step of the narrow type is allowed, as some optimizers round at random."""
    far = sum(abs(a - b) > spacing * abs(a) + _SMALLEST for a, b in zip(masters, rounded, strict=True))
    return 8 * far <= len(masters)


def _floats(store: Store, start: int, count: int, dtype: str) -> Sequence[float]:
    data = read_bytes(store, start, count * (4 if dtype == "F32" else 2))
    if dtype == "BF16":  # The upper half of a float32.
        halves, data = data, bytearray(4 * count)
        data[2::4], data[3::4] = halves[::2], halves[1::2]
    return struct.unpack(f"<{count}{'e' if dtype == 'F16' else 'f'}", data)
