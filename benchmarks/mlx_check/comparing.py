"""Each comparison gives a few words for the report, or raises Failure."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

import weightsmith

TOLERANCE = 1e-4


class Failure(Exception):
    pass


def same_logits(found: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE) -> str:
    if not (error := np.abs(found - expected).max()) <= tolerance:
        raise Failure(f"logits differ by {error:.1e}, more than {tolerance:.0e}")
    return f"logits within {error:.1e}"


def same_folders(ours: Path, theirs: Path) -> str:
    """A vector that we keep in float32 must round to theirs."""
    found, expected = (_tensors(folder) for folder in (ours, theirs))
    if odd := sorted(found.keys() ^ expected.keys()):
        raise Failure(f"only one of {ours.name} and mlx-lm's own has {odd[:3]}")
    for name, tensor in expected.items():
        own = found[name].to(tensor.dtype) if found[name].dtype == torch.float32 and tensor.ndim == 1 else found[name]
        if (own.dtype, own.shape) != (tensor.dtype, tensor.shape) or not own.equal(tensor):
            raise Failure(f"{name} in {ours.name} differs from mlx-lm's own")
    stated = [json.loads((folder / "config.json").read_text()).get("quantization") for folder in (ours, theirs)]
    if stated[0] != stated[1]:
        raise Failure(f"the config states {stated[0]}, and mlx-lm's own {stated[1]}")
    return f"{len(found)} tensors equal"


def passes(folder: Path, source: str | Path) -> None:
    report = weightsmith.verify(folder, source=source, tokens=16)
    if report.verdict != "pass":
        found = [f"{each.tensor} {each.explanation}" for each in report.findings[:2]]
        raise Failure(f"{folder.name} gets the verdict {report.verdict}: {found or report.reason}")


def _tensors(folder: Path) -> dict[str, torch.Tensor]:
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
