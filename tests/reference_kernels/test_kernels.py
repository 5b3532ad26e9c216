"""Every form of each kernel against its recurrence in float64, and the recurrences against outside code."""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn.functional import normalize, softplus

from weightsmith.reference.kernels import delta, dispatch, scan


def scan_inputs(length, heads=3, lanes=5, states=7, strength=1.0, batch=2):
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(length))
    x, dt = draw(batch, length, heads, lanes), softplus(3 * draw(batch, length, heads))
    b, c = draw(batch, length, 2 * states).chunk(2, -1)  # strided, as a mixer's are
    return [x, dt, -strength * draw(heads).exp(), b, c]


def delta_inputs(length, heads=3, keys=12, values=10, strength=1.0, batch=2):
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(length))
    q, k, g = draw(batch, length, heads, 3 * keys).chunk(3, -1)
    v, beta = draw(batch, length, heads, values), draw(batch, length, heads).sigmoid()
    return [normalize(q, dim=-1), normalize(k, dim=-1), v, -strength * softplus(3 * g), beta]


def worst_error(found, expected):
    """Relative error at the worst position."""
    assert found.shape == expected.shape
    return ((found - expected).flatten(2).norm(dim=-1) / expected.flatten(2).norm(dim=-1)).max()


def assert_agrees(form, recurrence, inputs):
    before = [tensor.clone() for tensor in inputs]
    found = form(*inputs)
    assert found.dtype == torch.float32
    assert all(map(torch.equal, inputs, before))
    exact = recurrence(*(tensor.double() for tensor in inputs))
    rounding = worst_error(recurrence(*inputs), exact)  # large only where a position's terms cancel
    assert worst_error(found, exact) < 5e-6 + 2 * rounding


@pytest.fixture(scope="module")
def on_triton():
    """Runs a form on the GPU or else in the interpreter, which must be chosen before Triton is imported."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield lambda form, *inputs: form(*(tensor.cuda() for tensor in inputs)).cpu()
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1")
        pool = multiprocessing.get_context("spawn").Pool(1)
    with pool:
        yield lambda form, *inputs: pool.apply_async(form, inputs).get(timeout=300)


def test_scan_recurrence_equals_the_closed_form():
    x, dt, a, b, c = (tensor.double() for tensor in scan_inputs(9))
    elapsed = dt.cumsum(1)
    decay = ((elapsed[:, :, None] - elapsed[:, None]) * a).exp().permute(0, 3, 1, 2).tril()
    expected = torch.einsum("bmts,bsm,bsmp,bsn,btn->btmp", decay, dt, x, b, c)
    assert worst_error(scan.recurrent_scan(x, dt, a, b, c), expected) < 1e-12


def test_delta_recurrence_equals_transformers():
    kimi = pytest.importorskip("transformers.models.kimi_linear.modeling_kimi_linear")
    q, k, v, g, beta = delta_inputs(20)
    expected, _ = kimi.chunk_kimi_delta_attention(q, k, v, g=g, beta=beta, chunk_size=4)
    assert worst_error(delta.recurrent_delta(q * q.shape[-1] ** -0.5, k, v, g, beta), expected) < 1e-5


@pytest.mark.parametrize("strength", [0.0, 0.01, 0.3, 1.0, 1e4])
@pytest.mark.parametrize("length", [1, 31, 32, 33, 64, 65, 150])
def test_chunked_forms(length, strength):
    assert_agrees(scan.selective_scan, scan.recurrent_scan, scan_inputs(length, strength=strength))
    assert_agrees(delta.delta_rule, delta.recurrent_delta, delta_inputs(length, strength=strength))


@pytest.mark.parametrize("chunk", [1, 2, 8, 128])
def test_chunk_length_does_not_matter(chunk):
    assert_agrees(partial(scan.chunked_scan, chunk=chunk), scan.recurrent_scan, scan_inputs(37))
    assert_agrees(partial(delta.chunked_delta, chunk=chunk), delta.recurrent_delta, delta_inputs(37))


@pytest.mark.parametrize("spike", [30.0, 38.0, 41.0, 90.0, 1e4])
def test_decay_that_turns_strong_and_mild_again(spike):
    inputs = delta_inputs(400, strength=0.02)
    inputs[3][:, [70, 128, 191, 330], :, ::3] = -spike
    assert_agrees(delta.delta_rule, delta.recurrent_delta, inputs)


def test_repeated_keys_with_no_decay():
    """The hardest case for the solve: every score is 1."""
    q, k, v, g, beta = delta_inputs(100, strength=0.0)
    assert_agrees(delta.delta_rule, delta.recurrent_delta, [q, k[:, :1].expand_as(k), v, g, torch.ones_like(beta)])


def test_real_head_sizes():
    assert_agrees(scan.selective_scan, scan.recurrent_scan, scan_inputs(70, 32, 128, 64, batch=1))
    assert_agrees(delta.delta_rule, delta.recurrent_delta, delta_inputs(70, 32, 128, 128, 0.1, batch=1))


def test_a_growing_scan_is_computed_too():
    """A positive `a` is what a missing -exp gives, so it must not be clamped away."""
    assert_agrees(scan.selective_scan, scan.recurrent_scan, scan_inputs(70, strength=-0.02))


def test_per_channel_rates_that_agree_stay_on_the_fast_path(monkeypatch):
    x, dt, a, b, c = scan_inputs(70)
    monkeypatch.delattr(scan, "recurrent_scan")
    repeated = a[:, None, None].repeat(1, 5, 7)
    assert torch.equal(scan.selective_scan(x, dt, repeated, b, c), scan.selective_scan(x, dt, a, b, c))


def test_one_differing_rate_changes_only_its_lane():
    x, dt, a, b, c = scan_inputs(70)
    rates = a[:, None, None].repeat(1, 5, 7)
    rates[2, 4, 6] = 0
    change = scan.selective_scan(x, dt, rates, b, c) - scan.selective_scan(x, dt, a, b, c)
    assert (change.abs().amax((0, 1)) > 1e-2).nonzero().tolist() == [[2, 4]]


@pytest.mark.parametrize("argument", range(5))
def test_nan_reaches_the_output(argument):
    for form, inputs in (scan.selective_scan, scan_inputs(70)), (delta.delta_rule, delta_inputs(70)):
        inputs[argument][(0, 40, 0, 0)[: inputs[argument].ndim]] = torch.nan
        assert form(*inputs).isnan().any()


def test_only_cuda_with_triton_installed_uses_triton(monkeypatch):
    monkeypatch.setattr(dispatch, "find_spec", lambda name: object())
    assert dispatch.uses_triton(torch.device("cuda:1"))
    assert not dispatch.uses_triton(torch.device("cpu"))
    monkeypatch.setattr(dispatch, "find_spec", lambda name: None)
    assert not dispatch.uses_triton(torch.device("cuda"))


@pytest.mark.parametrize(("strength", "per_channel"), [(0.1, False), (1e4, False), (1.0, True)])
def test_triton_scan(strength, per_channel, on_triton):
    from weightsmith.reference.kernels.scan_triton import triton_scan

    inputs = scan_inputs(9, heads=2, lanes=20, strength=strength)
    if per_channel:
        inputs[2] = -torch.linspace(0, 2, 2 * 20 * 7).view(2, 20, 7)
    assert_agrees(partial(on_triton, triton_scan), scan.recurrent_scan, inputs)


@pytest.mark.parametrize("strength", [0.1, 1e4])
def test_triton_delta(strength, on_triton):
    from weightsmith.reference.kernels.delta_triton import triton_delta

    inputs = delta_inputs(9, heads=2, strength=strength)
    assert_agrees(partial(on_triton, triton_delta), delta.recurrent_delta, inputs)


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
def test_triton_kernels_compile_without_tf32(tmp_path):
    """The interpreter accepts code that the compiler refuses, and hides TF32."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_for_hopper.py")
    ptx = subprocess.check_output([sys.executable, script], env=environment, text=True)
    instructions = "\n".join(line for line in ptx.splitlines() if ".file" not in line and "//" not in line)
    assert ptx.count(".entry scan_kernel") == ptx.count(".entry delta_kernel") == 2
    assert "fma.rn.f32" in instructions
    assert "tf32" not in instructions
    assert "mma" not in instructions
