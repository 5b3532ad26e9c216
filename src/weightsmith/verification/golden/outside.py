"""A golden that any engine can write: `input_ids` with `logits` or `logprobs`, and perhaps the states between."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from weightsmith.reference.programs.program import LOGITS
from weightsmith.reference.programs.steps import DRAFT_LOGITS
from weightsmith.verification.evidence.expectations import Dense
from weightsmith.verification.golden.refusal import refuse


@dataclass(frozen=True, kw_only=True)
class OutsideGolden:
    name: str
    oracle: str
    tokens: Tensor
    outputs: Mapping[str, Dense]
    """By the name that a program gives its logits."""
    hidden: Mapping[int, Tensor]
    """By layer."""
    precision: torch.dtype | None
    """The type that it was computed in, if narrower than float32."""
    warnings: tuple[str, ...]


def read_outside(
    path: Path, tokens: Tensor, hidden: Mapping[int, Tensor], tensors: dict[str, Tensor], metadata: Mapping[str, str]
) -> OutsideGolden:
    (batch, positions), outputs = tokens.shape, {}
    name = LOGITS if LOGITS in tensors else "logprobs"
    for output, entry, length in ((LOGITS, name, positions), (DRAFT_LOGITS, DRAFT_LOGITS, positions - 1)):
        if entry in tensors:
            outputs[output] = Dense(per_position(path, entry, tensors.pop(entry), (batch, length)), entry == "logprobs")
    given = next(iter(outputs.values()), None)
    if given is None:
        refuse(path, "it has neither logits nor logprobs")
    mixed = (tokens != tokens[:, :1]).cumsum(1)[:, -given.values.shape[1] :] > 0
    if not (mixed & (given.values.amax(-1) > -torch.inf)).any():
        refuse(path, "it gives no output after two different tokens, so queries and keys would go untested")
    if "attention_mask" in tensors and not tensors.pop("attention_mask").all():
        refuse(path, "its attention_mask marks padding, and every position must be a real token")
    unused = ", ".join(sorted(tensors.keys() - {"logprobs"})[:5])
    return OutsideGolden(
        name=str(path),
        oracle=metadata.get("oracle", f"outside golden {path.name}"),
        tokens=tokens,
        outputs=outputs,
        hidden=hidden,
        precision=_precision(given, metadata.get("dtype", "")),
        warnings=(f"the golden's {unused} was not compared: the name is not one of ours.",) if unused else (),
    )


def per_position(path: Path, name: str, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    values = values[None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[:2] != shape or not values.is_floating_point() or values.itemsize < 2:
        refuse(
            path,
            f"{name} is {values.dtype} {list(values.shape)}, expected floats [{shape[0]}, {shape[1]}, width]",
        )
    if values.numel() and float(values.min()) < -1e18:  # Engines also mask with the lowest finite number.
        values = values.masked_fill(values < -1e18, -torch.inf)
    if not values.numel() or not values.max() < torch.inf or values.max() == -torch.inf:
        refuse(path, f"{name} holds NaN or infinity, or nothing finite")
    return values


def _precision(logits: Dense, stated: str) -> torch.dtype | None:
    """Narrow logits stay on their type's grid when saved as float32, and so do the gaps between logprobs."""
    sample = logits.values[0, :64]
    for dtype in (torch.bfloat16, torch.float16):
        if stated.removeprefix("torch.") == str(dtype).removeprefix("torch.") or sample.dtype == dtype:
            return dtype
    for dtype in (torch.bfloat16, torch.float16):
        if sample.isfinite().sum() >= 8 and sample.to(dtype).to(sample.dtype).equal(sample):
            return dtype
    if logits.log_softmax:
        best = sample.double().topk(min(9, sample.shape[-1])).values
        gaps = (best[:, :1] - best[:, 1:]).flatten()
        gaps = gaps[gaps.isfinite() & (gaps > 0)]
        for dtype, grid in ((torch.bfloat16, 2**-9), (torch.float16, 2**-12)):
            on_grid = ((gaps / grid).round() * grid - gaps).abs() < 4e-6
            if len(gaps) >= 16 and on_grid.float().mean() > 0.8:
                return dtype
    return None
