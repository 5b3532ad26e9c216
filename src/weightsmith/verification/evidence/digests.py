"""Exact digests of values. Floats are widened to float32 first, so a cast that loses nothing changes none."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import xxhash
from torch import Tensor

from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.reader import Reader
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight

QUANTIZED = "quantised"


class Digests:
    """Is shown each weight's slices in order, as a Watcher is."""

    def __init__(self) -> None:
        self.values: dict[str, Tensor] = {}
        """By logical weight: one int64 for each expert."""
        self._running: dict[tuple[str, int], xxhash.xxh3_64] = {}

    def watch(self, weight: Weight, expert: int, start: int, rows: Tensor) -> None:
        key = weight.name, expert
        if start == 0:
            self._running[key] = xxhash.xxh3_64()
        self._running[key].update(np.ascontiguousarray(rows.cpu().numpy()).data)
        if start + len(rows) == weight.rows:
            if weight.name not in self.values:
                self.values[weight.name] = torch.zeros(weight.copies, dtype=torch.int64)
            self.values[weight.name][expert] = int.from_bytes(self._running.pop(key).digest(), signed=True)


def form_of(subject: Subject, weight: Weight) -> str | None:
    """What stands between the stored numbers and the weight. Between equal forms, a weight was only moved.

    None where a digest cannot tell: float32 does not hold the values, a cast rounded them in another form, or a
    plugin computes them.
    """
    rounding, stored = subject.reader.rounding, subject.stored(weight)
    if weight.name in subject.reader.quantized:
        return None if rounding and rounding.dequantized else QUANTIZED
    target = rounding.target.get(weight.name, stored) if rounding else stored
    if subject.dtype(weight) == "F64" or stored.arithmetic != target.arithmetic:
        return None
    if stored.arrange and not _only_moves(stored.arrange, subject.reader.storage.ranks[0][stored.name_of(0)].shape):
        return None
    return stored.arithmetic


def _only_moves(arrange: Callable[[Tensor], Tensor], shape: Shape) -> bool:
    """A plugin's function may transpose, which keeps a constant, or compute."""
    return bool(arrange(torch.full(shape, math.pi)).eq(math.pi).all())


def exact_digests(subject: Subject, seen: Digests) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The digests that mean something, and each one's form where it has one."""
    forms = {w.name: form_of(subject, w) for w in subject.weights if w.name in seen.values}
    bare, reader = Digests(), _without_arithmetic(subject.reader)
    for weight in subject.weights:
        if forms.get(weight.name) not in (None, "", QUANTIZED):  # Adding 1 would lose the last bits of a small number.
            for expert in range(weight.copies):
                for start, rows in reader.slices(weight, expert):
                    bare.watch(weight, expert, start, rows)
    digests = {name: values for name, values in (seen.values | bare.values).items() if forms.get(name) is not None}
    return digests, {name: form for name, form in forms.items() if form}


def _without_arithmetic(reader: Reader) -> Reader:
    def bare(held: Mapping[str, Stored]) -> dict[str, Stored]:
        plain = partial(replace, offset=0.0, logarithm=False, exponential=False)
        return {name: plain(stored) if stored.arithmetic else stored for name, stored in held.items()}

    rounding = reader.rounding and replace(reader.rounding, target=bare(reader.rounding.target))
    return replace(reader, stored=bare(reader.stored), rounding=rounding)
