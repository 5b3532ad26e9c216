"""A golden from `golden record`: sketches of every block's output, fingerprints of every weight, and the facts."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
import xxhash
from safetensors.torch import save
from torch import Tensor

from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.reference.programs.program import TOKENS, state_after
from weightsmith.reference.seeded import noise
from weightsmith.reference.weight import Component, Weight
from weightsmith.support.errors import InputError
from weightsmith.support.versions import require_readable, version_of
from weightsmith.verification.evidence.expectations import BLOCK_SKETCH, LOGITS_SKETCH, Sketch
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.evidence.unread import Unread
from weightsmith.verification.golden.outside import checked_tokens, take_states
from weightsmith.verification.golden.refusal import refuse

GOLDEN_FORMAT = 2
_CHECKSUM = "checksum"
_MOST_SEEDED = 1 << 27
FACTS_KEY = "weightsmith"


class IntendedCast(msgspec.Struct, frozen=True):
    """How a conversion rounded the weights, and so how its golden's source must be rounded."""

    dtype: str | None
    dequantized: str | None
    layout: str

    @property
    def narrow_dtypes(self) -> list[str]:
        """Those of the two that lose precision, the coarser first."""
        return [dtype for dtype in ("BF16", "F16") if dtype in (self.dtype, self.dequantized)]


class Facts(msgspec.Struct, frozen=True):
    """What one of our goldens knows of its source, beyond activations."""

    format: int
    written_by: str
    oracle: str
    family: str
    """Whose names the weights and blocks go by, as `Program.naming` says."""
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
    cast: IntendedCast | None
    layout: str | None = None
    """The source's. Format 1 has none of these last fields."""
    others: dict[str, Unread] | None = None
    """Every tensor that no equation reads."""
    forms: dict[str, str] = {}
    """For the weights with a digest that are not stored plainly."""
    seeded: dict[str, list[int]] = {}
    """The shapes of the inputs that are seeded noise, and so are not stored."""

    @property
    def quantized(self) -> bool:
        return any(Component.CODES.of(name) in self.weights for name in self.weights)

    @property
    def has_a_quantizers_file(self) -> bool:
        """Such a file may be all that states the scheme, beside a plain config."""
        return any(name in (self.side.files or ()) for name in QUANTIZATION_NAMES)


@dataclass(frozen=True, kw_only=True)
class RecordedGolden:
    name: str
    inputs: Mapping[str, Tensor]
    facts: Facts
    hidden: Mapping[int, Tensor]
    """By layer: the states that a later program starts from."""
    sketches: Mapping[str, Sketch]
    """By block, as is `chosen`."""
    chosen: Mapping[str, Tensor]
    fingerprints: Mapping[str, Tensor]
    """By logical weight, as are `digests`."""
    digests: Mapping[str, Tensor]
    warnings: tuple[str, ...] = ()
    identical: tuple[Weight, ...] = ()
    """Those that were just compared with one copy, and have blanks. Such a golden serves that copy, and no file."""

    @property
    def oracle(self) -> str:
        return self.facts.oracle


def write_golden(golden: RecordedGolden, path: Path) -> None:
    seeded = {
        n: list(each.shape)
        for n, each in golden.inputs.items()
        if each.is_floating_point() and each.numel() and each.equal(noise(each.shape))
    }
    tensors = {
        **{n if n == TOKENS else f"input/{n}": each for n, each in golden.inputs.items() if n not in seeded},
        **{state_after(layer): values for layer, values in golden.hidden.items()},
        **{f"sketch/{block}": sketch.values for block, sketch in golden.sketches.items()},
        **{f"experts/{block}": chosen.int() for block, chosen in golden.chosen.items()},
        **{f"weight/{name}": values for name, values in golden.fingerprints.items()},
        **{f"digest/{name}": values for name, values in golden.digests.items()},
    }
    facts = msgspec.json.encode(msgspec.structs.replace(golden.facts, seeded=seeded), order="sorted").decode()
    tensors = {name: values.cpu().contiguous().clone() for name, values in tensors.items()}
    data = save({**tensors, _CHECKSUM: _checksum(tensors, facts)}, {FACTS_KEY: facts})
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


def require_intact(path: Path, tensors: dict[str, Tensor], text: str) -> None:
    """Takes the checksum out of `tensors`. A damaged golden would blame a correct folder."""
    try:
        require_readable(path, "golden", found := version_of(text), GOLDEN_FORMAT)
    except msgspec.DecodeError as error:
        refuse(path, f"its description is damaged ({error})")
    stated = tensors.pop(_CHECKSUM, None)
    if stated is None and found == 1:
        return
    if stated is None or stated.dtype != torch.uint8 or not stated.equal(_checksum(tensors, text)):
        refuse(path, "it is damaged, as its checksum shows. Copy or record it again")


def _checksum(tensors: Mapping[str, Tensor], text: str) -> Tensor:
    digest = xxhash.xxh3_128(text.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {str(values.dtype).removeprefix('torch.')} {list(values.shape)}".encode())
        digest.update(values.reshape(-1).view(torch.uint8).numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def read_recorded(path: Path, tensors: dict[str, Tensor], text: str) -> RecordedGolden:
    try:
        facts = msgspec.json.decode(text, type=Facts)
    except msgspec.DecodeError as error:
        refuse(path, f"its description is damaged ({error})")
    inputs = _take_inputs(path, tensors, facts)
    hidden = take_states(path, tensors, inputs[TOKENS].shape if TOKENS in inputs else None)
    sketches, chosen, fingerprints, digests = {}, {}, {}, {}
    for name, values in tensors.items():
        kind, _, key = name.partition("/")
        numbers = values.dtype == torch.float32 and values.ndim == 3 and bool(values.isfinite().all())
        if kind == "sketch" and numbers and values.shape[-1] - 1 in (BLOCK_SKETCH, LOGITS_SKETCH):
            sketches[key] = Sketch(values)
        elif kind == "weight" and numbers:
            fingerprints[key] = values
        elif kind == "digest" and values.dtype == torch.int64 and values.ndim == 1:
            digests[key] = values
        elif kind == "experts" and values.dtype == torch.int32 and values.numel() and values.min() >= 0:
            chosen[key] = values.long()
        else:
            refuse(path, f"its entry {name} is damaged")
    if facts.family == "transformers":
        sketches.pop("embedding", None)  # Format 1 wrote a placeholder there.
    if fingerprints.keys() != facts.weights.keys():
        refuse(path, "some of its weights' entries are missing")
    return RecordedGolden(
        name=str(path),
        inputs=inputs,
        facts=facts,
        hidden=hidden,
        sketches=sketches,
        chosen=chosen,
        fingerprints=fingerprints,
        digests=digests,
    )


def _take_inputs(path: Path, tensors: dict[str, Tensor], facts: Facts) -> dict[str, Tensor]:
    if any(min(shape, default=0) < 1 or math.prod(shape) > _MOST_SEEDED for shape in facts.seeded.values()):
        refuse(path, f"a seeded input must have 1 to {_MOST_SEEDED:,} numbers")
    inputs = {TOKENS: checked_tokens(path, tensors.pop(TOKENS))} if TOKENS in tensors else {}
    inputs |= {name.removeprefix("input/"): tensors.pop(name) for name in list(tensors) if name.startswith("input/")}
    inputs |= {name: noise(shape) for name, shape in facts.seeded.items()}
    if not inputs or (facts.family == "reference" and TOKENS not in inputs):
        refuse(path, "it has no input_ids")
    return inputs
