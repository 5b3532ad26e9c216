"""What happens when a GPU or Triton lets us down. No GPU is used: their errors are imitated."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from folder_tools import GOLDEN, source_of

from weightsmith import InputError, record_golden, verify
from weightsmith.reference import devices
from weightsmith.reference.kernels import dispatch, scan

FULL = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 8 GiB."
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that cannot start")


@pytest.fixture
def gpu(monkeypatch):
    """One that starts. Returns its allocator's counts."""
    counts = {"num_ooms": 0}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda: counts)
    monkeypatch.setattr(devices, "_fault_at_start", lambda device: None)
    monkeypatch.setattr(dispatch, "_failures", [])
    return counts


def raising(error, blamed=False):
    def work(device):
        if device.type == "cpu":
            return "cpu"
        try:
            raise error
        except RuntimeError:
            if blamed:
                raise InputError("the model's code failed") from None
            raise

    return work


@pytest.mark.parametrize("blamed", [False, True])
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(FULL), RuntimeError("CUDA error: no kernel image is available for execution")]
)
def test_auto_goes_on_with_the_cpu_and_cuda_refuses(gpu, error, blamed):
    result, (warning,) = devices.on_device("auto", raising(error, blamed))
    assert result == "cpu" and str(error)[:18] in warning and "capacity" not in warning
    with pytest.raises(InputError, match="use --device cpu"):
        devices.on_device("cuda", raising(error, blamed))


def test_other_errors_are_not_blamed_on_the_gpu(gpu):
    with pytest.raises(RuntimeError, match="shapes"):
        devices.on_device("auto", raising(RuntimeError("shapes cannot be multiplied")))
    assert devices.on_device("auto", lambda device: device.type) == ("cuda", [])


def test_a_result_is_not_trusted_after_a_shortage_that_was_swallowed(gpu):
    def work(device):
        gpu["num_ooms"] += device.type == "cuda"
        return device.type

    assert devices.on_device("auto", work)[0] == "cpu"


@without_gpu
def test_verify_and_record_say_that_they_left_the_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "pick_device", lambda name: torch.device("cuda"))
    report = verify(source_of("llama"), golden=GOLDEN / "llama/expected.safetensors")
    assert (report.verdict, report.device) == ("pass", "cpu")
    for warnings in (report.warnings, record_golden(source_of("llama"), tmp_path / "golden", tokens=8).warnings):
        assert any("the GPU could not be used" in warning for warning in warnings)


def test_triton_is_tried_once_and_its_failure_is_told(gpu, monkeypatch):
    launches, uses_triton = [], dispatch.uses_triton

    def launch(*inputs):
        launches.append(inputs)
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    monkeypatch.setattr(dispatch, "find_spec", lambda name: object())
    monkeypatch.setattr(dispatch, "uses_triton", lambda device: uses_triton(torch.device("cuda")))
    monkeypatch.setattr(scan, "_triton_form", lambda: launch)
    inputs = torch.randn(1, 9, 2, 3), torch.rand(1, 9, 2), -torch.rand(2), *torch.randn(2, 1, 9, 4)
    found, (warning,) = devices.on_device("cuda", lambda _: [scan.selective_scan(*inputs) for _ in range(2)])
    torch.testing.assert_close(found, [scan.recurrent_scan(*inputs)] * 2)
    assert len(launches) == 1 and "C compiler" in warning


ON_A_SECOND_DEVICE = """
import sys, pytest, torch, families
from platforms.second_device import DEVICE
from weightsmith.reference import devices, reader
with pytest.raises(RuntimeError, match="same device"):
    torch.ones(2, device=DEVICE) + torch.ones(2)
pick = devices.pick_device
for module in [module for name, module in sys.modules.items() if name.startswith("weightsmith")]:
    if vars(module).get("pick_device") is pick:
        module.pick_device = lambda name: DEVICE if name == DEVICE.type else pick(name)
reader._SLICE_ELEMENTS[DEVICE.type] = reader._SLICE_ELEMENTS["cuda"]
assert not [(name, found) for name, check in families.checks(DEVICE.type) if not (found := check())[0]]
"""


@pytest.mark.sweep
def test_no_tensor_is_left_on_the_cpu_when_the_device_is_another():
    root = Path(__file__).parents[2]
    path = os.pathsep.join([str(root / "tests"), str(root / "benchmarks/gpu_check"), *sys.path])
    command = [sys.executable, "-c", ON_A_SECOND_DEVICE]
    ran = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
