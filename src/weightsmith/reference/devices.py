"""Where the reference runs, and in what arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from weightsmith.support.errors import InputError


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"unknown device {name!r}: use auto, cpu or cuda.")
    gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not gpu:
        raise InputError("--device cuda: torch finds no usable GPU on this machine. Use --device cpu.")
    return torch.device("cuda" if gpu else "cpu")


@contextmanager
def exact_float32() -> Iterator[None]:
    """No TF32 or bfloat16 in products or convolutions, and no gradients, whatever the calling program has chosen."""
    every: Any = torch.backends
    backends = [every.cuda.matmul, every.cudnn.conv, every.cudnn.rnn, every.mkldnn.matmul, every.mkldnn.conv]
    before, default = [backend.fp32_precision for backend in backends], torch.get_default_dtype()
    try:
        every.cudnn.allow_tf32 = False  # The older switch. `cudnn.flags` raises if it disagrees with the newer ones.
        for backend in backends:
            backend.fp32_precision = "ieee"
        torch.set_default_dtype(torch.float32)
        with torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(default)
        every.cudnn.allow_tf32 = before[backends.index(every.cudnn.conv)] == "tf32"
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
