"""Runs a model's steps in order, with the next weights on their way from disk."""

import ctypes
from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from weightsmith.reference.binding import Stored
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import State, Step
from weightsmith.reference.read_ahead import read_ahead
from weightsmith.reference.run import Run
from weightsmith.support.progress import Progress
from weightsmith.verification.evidence.expectations import Pieces

_STEPS_BETWEEN_TRIMS = 6


def first_state(loaded: Loaded, tokens: Tensor, hidden: Tensor | None = None) -> State:
    device = loaded.reader.device
    start = torch.zeros(*tokens.shape, 0) if hidden is None else hidden.float()
    return State(tokens.to(device), start.to(device))


def advance(step: Step, state: State, run: Run) -> tuple[State, Pieces]:
    """The next state and the step's output; `state` is left as it was. A head is read as the output is."""
    state = copy(state)
    output = step.forward(run, state)
    state.hidden = run.rounded(state.hidden)
    return state, run.products(output, step.head) if step.head else [(0, output)]


def reading_ahead(loaded: Loaded, steps: list[Step], stage: str, progress: Progress) -> Iterator[Step]:
    def tensors(step: Step) -> list[Stored]:
        quantized = [loaded.reader.quantized.get(weight.name) for weight in step.weights]
        return [loaded.stored(weight) for weight in (*step.weights, *(found.scale for found in quantized if found))]

    with read_ahead(loaded.reader.storage, map(tensors, steps)):
        for index, step in enumerate(steps):
            progress(stage, index, len(steps))
            yield step
            if index % _STEPS_BETWEEN_TRIMS == 0:
                _trim_heap()
    progress(stage, len(steps), len(steps))


def _trim_heap() -> None:
    """glibc cannot reuse freed activations that lie between small results, so memory would grow with depth."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
