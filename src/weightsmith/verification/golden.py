"""Golden files: our compact ones, and any engine's `input_ids` with `logits` or `logprobs`."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.expectations import BLOCK_SKETCH, LOGITS_SKETCH, Dense, Sketch
from weightsmith.verification.evidence.side_files import SideFacts

GOLDEN_FORMAT = 1
MOST_TOKENS = 32768
_KEY = "weightsmith"


class Cast(msgspec.Struct, frozen=True):
    """How a conversion rounded the weights, and so how its golden's source must be rounded."""

    dtype: str | None
    dequantized: str | None
    layout: str


class Facts(msgspec.Struct, frozen=True):
    """What one of our goldens knows of its source, beyond activations."""

    format: int
    written_by: str
    oracle: str
    family: str
    """`reference` or `transformers`: whose names the weights and blocks go by."""
    prompt: str | None
    config: str
    """The source's config, as JSON."""
    settings: dict[str, Any]
    """The value in effect for each key that the maths reads."""
    steps: list[str]
    weights: dict[str, tuple[list[int], str]]
    """The shape and dtype of each logical weight."""
    unread: list[str]
    """Tensors inside the source's layers that its config has no place for."""
    side: SideFacts
    cast: Cast | None


class _Versioned(msgspec.Struct):
    format: int


@dataclass
class Golden:
    name: str
    oracle: str
    tokens: Tensor
    facts: Facts | None = None
    logits: Dense | None = None
    draft_logits: Dense | None = None
    hidden: dict[int, Tensor] = field(default_factory=dict)
    sketches: dict[str, Sketch] = field(default_factory=dict)
    """By step."""
    chosen: dict[str, Tensor] = field(default_factory=dict)
    """By step."""
    fingerprints: dict[str, Tensor] = field(default_factory=dict)
    """By logical weight."""
    precision: torch.dtype | None = None
    """The type that it was computed in, if narrower than float32."""
    warnings: list[str] = field(default_factory=list)


def write_golden(golden: Golden, path: Path) -> None:
    tensors = {
        "input_ids": golden.tokens,
        **{f"hidden.{layer}": values for layer, values in golden.hidden.items()},
        **{f"sketch/{step}": sketch.values for step, sketch in golden.sketches.items()},
        **{f"experts/{step}": chosen.int() for step, chosen in golden.chosen.items()},
        **{f"weight/{name}": values for name, values in golden.fingerprints.items()},
    }
    facts = msgspec.json.encode(golden.facts, order="sorted").decode()
    data = save({name: values.cpu().contiguous().clone() for name, values in tensors.items()}, {_KEY: facts})
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write the golden: {error.strerror}.") from None


def is_golden(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return "input_ids" in file.keys()  # noqa: SIM118
    except (SafetensorError, OSError):
        return False


def read_golden(path: Path) -> Golden:
    if not path.is_file():
        raise InputError(f"{path}: no such golden file. Write one with `weightsmith golden record SRC FILE`.")
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            if "input_ids" not in names:
                _refuse(path, "it has no input_ids")
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError) as error:
        with path.open("rb") as stream:
            pointer = stream.read(24) == b"version https://git-lfs."
        _refuse(
            path,
            "it is a Git LFS pointer; run `git lfs pull`" if pointer else f"it is not safetensors ({error})",
        )
    tokens = tensors.pop("input_ids")
    if tokens.is_floating_point() or tokens.ndim not in (1, 2) or not 0 < tokens.numel() <= MOST_TOKENS:
        _refuse(path, f"input_ids must be 1 to {MOST_TOKENS} integers, as [batch, positions] or [positions]")
    golden = Golden(str(path), metadata.get("oracle", f"outside golden {path.name}"), torch.atleast_2d(tokens).long())
    for name in list(tensors):
        if found := re.fullmatch(r"hidden\.([0-9]{1,9})", name):
            golden.hidden[int(found[1])] = _per_position(path, name, tensors.pop(name), golden.tokens.shape)
    if _KEY in metadata:
        _read_ours(path, golden, metadata[_KEY], tensors)
    else:
        _read_outside(path, golden, metadata, tensors)
    return golden


def _read_ours(path: Path, golden: Golden, text: str, tensors: dict[str, Tensor]) -> None:
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).format) != GOLDEN_FORMAT:
            raise InputError(
                f"{path}: golden format {version}, but this version reads {GOLDEN_FORMAT}. Upgrade weightsmith."
            )
        facts = golden.facts = msgspec.json.decode(text, type=Facts)
    except msgspec.DecodeError as error:
        _refuse(path, f"its description is damaged ({error})")
    golden.oracle = facts.oracle
    for name, values in tensors.items():
        kind, _, key = name.partition("/")
        numbers = values.dtype == torch.float32 and values.ndim == 3 and bool(values.isfinite().all())
        if kind == "sketch" and numbers and values.shape[-1] - 1 in (BLOCK_SKETCH, LOGITS_SKETCH):
            golden.sketches[key] = Sketch(values)
        elif kind == "weight" and numbers:
            golden.fingerprints[key] = values
        elif kind == "experts" and values.dtype == torch.int32 and values.numel() and values.min() >= 0:
            golden.chosen[key] = values.long()
        else:
            _refuse(path, f"its entry {name} is damaged")
    if golden.fingerprints.keys() != facts.weights.keys():
        _refuse(path, "some of its weights' entries are missing")


def _read_outside(path: Path, golden: Golden, metadata: dict[str, str], tensors: dict[str, Tensor]) -> None:
    batch, positions = golden.tokens.shape
    name = "logits" if "logits" in tensors else "logprobs"
    if name in tensors:
        golden.logits = Dense(_per_position(path, name, tensors.pop(name), (batch, positions)), name == "logprobs")
    if "mtp_logits" in tensors:
        golden.draft_logits = Dense(
            _per_position(path, "mtp_logits", tensors.pop("mtp_logits"), (batch, positions - 1))
        )
    given = golden.logits or golden.draft_logits
    if given is None:
        _refuse(path, "it has neither logits nor logprobs")
    mixed = (golden.tokens != golden.tokens[:, :1]).cumsum(1)[:, -given.values.shape[1] :] > 0
    if not (mixed & (given.values.amax(-1) > -torch.inf)).any():
        _refuse(path, "it gives no output after two different tokens, so queries and keys would go untested")
    if "attention_mask" in tensors and not tensors.pop("attention_mask").all():
        _refuse(path, "its attention_mask marks padding, and every position must be a real token")
    if unused := sorted(tensors.keys() - {"logprobs"}):
        golden.warnings.append(f"the golden's {', '.join(unused[:5])} was not compared: the name is not one of ours.")
    golden.precision = _precision(given, metadata.get("dtype", ""))


def _per_position(path: Path, name: str, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    values = values[None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[:2] != shape or not values.is_floating_point() or values.itemsize < 2:
        _refuse(
            path,
            f"{name} is {values.dtype} {list(values.shape)}, expected floats [{shape[0]}, {shape[1]}, width]",
        )
    if values.numel() and float(values.min()) < -1e18:  # Engines also mask with the lowest finite number.
        values = values.masked_fill(values < -1e18, -torch.inf)
    if not values.numel() or not values.max() < torch.inf or values.max() == -torch.inf:
        _refuse(path, f"{name} holds NaN or infinity, or nothing finite")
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


def _refuse(path: Path, reason: str) -> NoReturn:
    raise InputError(f"{path}: not a usable golden: {reason}. See docs/verification.md for the format.")
