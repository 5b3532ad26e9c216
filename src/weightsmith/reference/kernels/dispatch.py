"""Decides which form of a kernel a device gets."""

from importlib.util import find_spec

import torch


def uses_triton(device: torch.device) -> bool:
    """CUDA runs the Triton kernels when Triton is installed; everything else runs the chunked forms."""
    return device.type == "cuda" and find_spec("triton") is not None
