"""What `verify` found, as plain data. Errors are relative, at the worst position, and may be infinite."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

REPORT_FORMAT = 1

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Finding:
    """One fault, folded over the layers in which it repeats."""

    tensor: str
    """A tensor in the folder, or the file at fault (`config.json`, `tokenizer.json`)."""
    fault: str
    """A short label for scripts, such as `parts_swapped`."""
    explanation: str
    """A clause that can follow the tensor's name: "the two halves are swapped"."""
    confirmed: bool = False
    """Whether undoing the fault in memory brought the error back to noise."""
    layer: int | None = None
    """None outside the layers: embedding, head, config and side files."""
    block: str | None = None
    error: float | None = None
    """The block's error with the fault; None if the fault was not found by running the block."""
    repaired_error: float | None = None
    repair: str | None = None
    """A clause that can follow "Confirmed: ": "with them swapped back"."""
    written_by: str | None = None
    """The recipe's file and line, if the folder has a manifest."""
    also: tuple[str, ...] = ()
    """Further tensors with the same fault."""
    alternatives: tuple[str, ...] = ()
    """Other tensors that may be the cause instead, when the golden cannot tell them apart."""
    key: str | None = None
    """The setting at fault within a file, with its sections joined by dots."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "fault", str(self.fault))  # Callers get plain text, never our enumeration.


@dataclass(frozen=True)
class BlockError:
    layer: int | None
    block: str
    error: float


@dataclass(frozen=True)
class TensorError:
    tensor: str
    type: str
    error: float | None
    """The norm of the difference from the source's, over the source's. None if the type cannot be decoded."""
    verdict: str


@dataclass(frozen=True)
class QuantizationLoss:
    """Of a file that was quantised with loss. Its errors, KL and agreement inform, and decide nothing."""

    tensors: tuple[TensorError, ...]
    imatrix: bool
    """Whether the file names an importance matrix, and so was held to the looser rule."""
    kl: float | None
    """The mean divergence of its predictions from those of the unquantised weights, in nats."""
    top1: float | None
    """The share of positions at which both rank the same token first."""
    rule: Literal["blocks", "rounding", "calibration"] = "blocks"
    """What its tensors were held to: ggml's rule, the sharp one for plain rounding, or the loose one."""


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    folder: str
    layout: str
    oracle: str
    """Who computed the golden."""
    relative_error: float | None
    """Of the logits, before any repair. None if the folder could not be run."""
    tolerance: float
    noise: float | None = None
    """The largest error among the blocks that agree."""
    findings: tuple[Finding, ...] = ()
    """Likeliest cause first."""
    blocks: tuple[BlockError, ...] = ()
    """Each compared block in order, measured with the faults of earlier blocks repaired where possible."""
    warnings: tuple[str, ...] = ()
    unexercised: tuple[str, ...] = ()
    reason: str | None = None
    """Why the verdict is `inconclusive`, and how to proceed."""
    reference: str = "bundled reference"
    """What ran the folder."""
    device: str = "cpu"
    prompt: str | None = None
    """None when the input was token ids."""
    tokens: int = 0
    waived: tuple[Finding, ...] = ()
    """Differences that `allow` named, and that therefore do not count."""
    bit_identical: bool = False
    """Whether every weight has exactly the source's value, after any cast that was declared."""
    proves: str | None = None
    """What a pass shows, given who computed the golden and what it holds."""
    inputs: tuple[str, ...] = ()
    """The model's names for what it was run on."""
    quantization: QuantizationLoss | None = None
    source: str | None = None
    """The checkpoint that it was compared with, if any."""
    golden: str | None = None
    """The file that it was compared with, if any."""
    weights_only: bool = False
    """Whether the forward pass was left out."""

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "inconclusive": 2}[self.verdict]

    @property
    def first_divergence(self) -> tuple[int | None, str] | None:
        """The layer and block where the folder first departs from the golden."""
        found = [(f.layer, f.block) for f in self.findings if f.block is not None]
        over = [(b.layer, b.block) for b in self.blocks if not b.error <= self.tolerance]
        return None if self.verdict == "pass" else next(iter(found + over), None)

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """One entry for each finding, and then the alternatives to those that are not confirmed."""
        named = [{"tensor": f.tensor, "fault": f.fault, "confirmed": f.confirmed} for f in self.findings]
        others = [name for finding in self.findings for name in finding.alternatives]
        return named + [{"tensor": name, "fault": "unknown", "confirmed": False} for name in others]

    def to_json(self) -> dict[str, Any]:
        """Strict JSON: an error that is not finite becomes null."""
        first = self.first_divergence
        fields = {
            "format": REPORT_FORMAT,
            **asdict(self),
            "first_divergence": first and {"layer": first[0], "block": first[1]},
            "suspects": self.suspects,
        }
        return {key: _strict(value) for key, value in fields.items()}


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
