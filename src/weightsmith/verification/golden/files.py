"""Opens a golden file, and tells which kind it is."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.reference.programs.program import TOKENS
from weightsmith.support.errors import InputError
from weightsmith.verification.golden.outside import OutsideGolden, per_position, read_outside
from weightsmith.verification.golden.recorded import FACTS_KEY, RecordedGolden, read_recorded, require_intact
from weightsmith.verification.golden.refusal import refuse

MOST_TOKENS = 32768

Golden = RecordedGolden | OutsideGolden


def is_our_golden(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return FACTS_KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def read_golden(path: Path) -> Golden:
    if not path.is_file():
        raise InputError(f"{path}: no such golden file. Write one with `weightsmith golden record SRC FILE`.")
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            if TOKENS not in names:
                refuse(path, "it has no input_ids")
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError) as error:
        with path.open("rb") as stream:
            pointer = stream.read(len(LFS_POINTER)) == LFS_POINTER
        refuse(path, "it is a Git LFS pointer; run `git lfs pull`" if pointer else f"it is not safetensors ({error})")
    if FACTS_KEY in metadata:
        require_intact(path, tensors, metadata[FACTS_KEY])
    tokens = tensors.pop(TOKENS)
    if tokens.is_floating_point() or tokens.ndim not in (1, 2) or not 0 < tokens.numel() <= MOST_TOKENS:
        refuse(path, f"input_ids must be 1 to {MOST_TOKENS} integers, as [batch, positions] or [positions]")
    tokens = torch.atleast_2d(tokens).long()
    states = [found for name in tensors if (found := re.fullmatch(r"hidden\.([0-9]{1,9})", name))]
    hidden = {int(found[1]): per_position(path, found[0], tensors.pop(found[0]), tokens.shape) for found in states}
    if FACTS_KEY in metadata:
        return read_recorded(path, tokens, hidden, tensors, metadata[FACTS_KEY])
    return read_outside(path, tokens, hidden, tensors, metadata)
