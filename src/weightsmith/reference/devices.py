"""Where the reference runs, and in what arithmetic."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

from weightsmith.reference.kernels.dispatch import kernel_warnings
from weightsmith.support.errors import InputError

T = TypeVar("T")
_GPU_FAULT = re.compile(r"CUDA (error|out of memory|driver)|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|cusolver error")


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"unknown device {name!r}: use auto, cpu or cuda.")
    gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not gpu:
        raise InputError("--device cuda: torch finds no usable GPU on this machine. Use --device cpu.")
    return torch.device("cuda" if gpu else "cpu")


def on_device(name: str, work: Callable[[torch.device], T]) -> tuple[T, list[str]]:
    """The result of `work`, and warnings. Under `auto`, it starts again on the CPU if the GPU cannot do it."""
    device = pick_device(name)
    if device.type == "cpu":
        return work(device), []
    if (fault := _fault_at_start(device)) is None:
        shortages = _shortages()
        try:
            result = work(device)
        except Exception as error:
            if (fault := _fault_behind(error)) is None and _shortages() == shortages:
                raise
        else:
            if _shortages() == shortages:  # Else a search that tries inputs may have taken one for a refusal.
                return result, kernel_warnings()
        fault = fault or "it ran out of memory"
        with suppress(RuntimeError):
            torch.cuda.empty_cache()
    if name == "cuda":
        raise InputError(f"--device cuda: the GPU cannot do this: {fault}. Free its memory, or use --device cpu.")
    return work(torch.device("cpu")), [f"the GPU could not be used ({fault}), so the CPU was."]


def _fault_at_start(device: torch.device) -> str | None:
    """torch calls a GPU available though it is full, taken, or too old or too new for this build."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # Its checks raise several kinds.
        return _first_sentences(error)
    return None


def _fault_behind(error: BaseException | None) -> str | None:
    """An error of the GPU may since have been blamed on a model's code, or on a plugin."""
    while error is not None:
        is_typed = isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError)
        if is_typed or (isinstance(error, RuntimeError) and _GPU_FAULT.search(str(error))):
            return _first_sentences(error)
        error = error.__context__
    return None


def _shortages() -> int:
    return int(torch.cuda.memory_stats().get("num_ooms", 0))


def _first_sentences(error: BaseException) -> str:
    """The rest is advice on torch's allocator."""
    return ". ".join(str(error).strip().partition("\n")[0].split(". ")[:2]).rstrip(".") or type(error).__name__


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
