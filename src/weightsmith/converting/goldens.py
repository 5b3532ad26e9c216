"""What `convert --verify` does with a `--golden`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.watching import SourceChangedError
from weightsmith.judging import UnboundSource
from weightsmith.reference.programs.program import TOKENS
from weightsmith.support.errors import InputError
from weightsmith.verification.golden.files import read_golden
from weightsmith.verification.golden.outside import OutsideGolden, checked_tokens, per_position
from weightsmith.verification.golden.refusal import refuse
from weightsmith.verification.report import Report


def require_usable(path: Path, weights_only: bool) -> None:
    """All that can be told without the model."""
    golden = read_golden(path)
    if not isinstance(golden, OutsideGolden):
        return
    if weights_only:
        raise InputError(f"{path}: holds outputs, which take a forward pass. Leave out --weights-only or --golden.")
    floats = {name: values for name, values in golden.entries.items() if values.is_floating_point()}
    if TOKENS in golden.entries and golden.entries[TOKENS].ndim < 3:
        checked_tokens(path, golden.entries[TOKENS])
    if not floats or len(golden.entries) < 2:
        refuse(path, "it needs an input, such as input_ids, and an output, such as logits")
    for name in (name for name in floats if not name.endswith("mask")):
        per_position(path, name, floats[name], None)


def against_both(verify: Callable[..., Report], folder: Path, golden: Path) -> Report:
    """A golden only adds to `--verify`: the folder is held to its source too, wherever that can be run."""
    first = verify(folder, golden=golden)
    if first.verdict != "pass":
        return first
    try:
        second = verify(folder)
    except UnboundSource:
        return first
    except SourceChangedError:
        raise
    except InputError as error:
        return replace(first, warnings=(*first.warnings, f"only the golden was used. {' '.join(error.args)}"))
    if second.verdict != "pass":
        return replace(second, warnings=(*second.warnings, f"it agrees with {golden}, but not with its source."))
    both = f"Against the golden: {first.proves} Against the source: {second.proves}"
    return replace(
        first,
        proves=first.proves if first.proves == second.proves else both,
        warnings=tuple(dict.fromkeys((*first.warnings, *second.warnings))),
        waived=second.waived or first.waived,
        unexercised=second.unexercised,
        bit_identical=second.bit_identical,
        source=second.source,
    )
