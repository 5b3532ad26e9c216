"""The Triton kernels, called directly so that nothing can stand in for them, against the recurrences in float64."""

from functools import partial

import torch
from scan_and_delta import delta_inputs, scan_inputs

from weightsmith.reference.kernels.delta import recurrent_delta
from weightsmith.reference.kernels.delta_triton import triton_delta
from weightsmith.reference.kernels.scan import recurrent_scan
from weightsmith.reference.kernels.scan_triton import triton_scan


def checks(device):
    torch.manual_seed(0)
    tokens, heads = (512, 8) if device == "cuda" else (4, 1)  # The interpreter takes a second for a few tokens.
    odd = scan_inputs(tokens + 1, "cpu", heads, lanes=20, states=7)
    by_channel = [*odd[:2], -2 * torch.rand(heads, 20, 7), *odd[3:]]
    scans = {"real head size": scan_inputs(tokens, "cpu", heads), "odd sizes": odd, "a rate by channel": by_channel}
    deltas = {
        "real head size": delta_inputs(tokens, "cpu", heads),
        "odd sizes": delta_inputs(tokens + 1, "cpu", heads, size=12),
        "strong decay": delta_inputs(tokens, "cpu", heads, size=32, strength=1e4),
    }
    for name, inputs in scans.items():
        yield f"scan, {name}", partial(agrees, triton_scan, recurrent_scan, inputs, device)
    for name, inputs in deltas.items():
        yield f"delta rule, {name}", partial(agrees, triton_delta, recurrent_delta, inputs, device)


def agrees(kernel, recurrence, inputs, device):
    """The bound is that of tests/reference_kernels. TF32 would be a hundred times over it."""
    exact = recurrence(*(tensor.double() for tensor in inputs))
    error = worst_error(kernel(*(tensor.to(device) for tensor in inputs)).cpu(), exact)
    most = 5e-6 + 2 * worst_error(recurrence(*inputs), exact)
    return error < most, f"error {error:.1e} (at most {most:.1e})"


def worst_error(found, exact):
    return float(((found - exact).flatten(2).norm(dim=-1) / exact.flatten(2).norm(dim=-1)).max())
