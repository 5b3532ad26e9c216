"""Decides which form of a kernel a device gets."""

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

Form = Callable[..., Tensor]
_failures: list[str] = []


def uses_triton(device: torch.device) -> bool:
    """CUDA runs the Triton kernels when Triton is installed and works; everything else runs the chunked forms."""
    return device.type == "cuda" and not _failures and find_spec("triton") is not None


def by_best_form(load_triton: Callable[[], Form], chunked: Form, *inputs: Tensor) -> Tensor:
    """Triton compiles at its first launch, for which it needs a C compiler, a cache folder and a GPU that it knows."""
    if uses_triton(inputs[0].device):
        try:
            return load_triton()(*inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Each of those lacks raises its own kind.
            _failures.append(str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)
    return chunked(*inputs)


def kernel_warnings() -> list[str]:
    return [f"Triton could not run ({reason}), so slower forms of the same kernels did." for reason in _failures[:1]]
