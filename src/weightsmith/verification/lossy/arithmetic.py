"""llama.cpp's converter widens bfloat16 before it adds a norm's 1 or takes an exponential, but not float16."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from weightsmith.reference.loader import Loader
from weightsmith.reference.subject import Subject
from weightsmith.verification.evidence.narrowing import half_steps
from weightsmith.verification.lossy.pairs import Pair, with_the_sources_values
from weightsmith.verification.stored_view import StoredView

_NEAR_A_TIE = 1 + 2**-10
"""The result was first rounded to float32."""


def without_float16_arithmetic(loader: Loader, subject: Subject, source: Subject) -> tuple[Subject, list[str]]:
    """The file with the exact value wherever it has the nearest float16 to that, and the tensors that this changes."""
    if not (pairs := list(_computed_in_float16(subject, source))):
        return subject, []
    exact = loader.load(with_the_sources_values(subject.checkpoint, pairs), subject.layout, None)
    return exact, [pair.tensor.name for pair in pairs]


def _computed_in_float16(subject: Subject, source: Subject) -> Iterator[Pair]:
    for stored in subject.binding.tensors():
        tensor, own = subject.checkpoint.tensors.get(stored.name), stored.parts[0]
        theirs = source.binding.stored.get(own.name)
        if not (tensor and theirs) or theirs.arithmetic == stored.arithmetic or own.name in source.unreadable:
            continue
        weight = source.model.weights[own.name]
        fits = weight.shape == own.shape and (tensor.dtype, tensor.shape) == ("F32", stored.local_shape(1))
        if fits and source.dtype(weight) == "F16":
            values = stored.encode(StoredView(source.reader, stored).rows(0, 0, weight.rows)).cpu()
            once = values.reshape(torch.Size(tensor.shape).numel(), -1)[:, 0]  # A head's one value may be repeated.
            pair = Pair(tensor, stored, partial(_rows, once.reshape(-1, tensor.shape[-1])))
            if _is_the_nearest(pair, torch.tensor(theirs.offset - stored.offset)):
                yield pair


def _rows(values: Tensor, expert: int, start: int, stop: int) -> Tensor:
    return values[start:stop]


def _is_the_nearest(pair: Pair, offset: Tensor) -> bool:
    """An offset such as 1/5 may itself be rounded before it is added."""
    right, found = pair.right(0, 0, pair.rows), pair.found(0, 0, pair.rows)
    room = _NEAR_A_TIE * (half_steps(found, torch.float16) + (offset.half() - offset).abs())
    return bool(((found - right).abs() <= room).all()) and found.half().float().equal(found) and not found.equal(right)
