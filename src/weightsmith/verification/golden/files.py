"""Opens a golden file, and tells which kind it is."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.support.errors import InputError, cause
from weightsmith.verification.golden.outside import OutsideGolden
from weightsmith.verification.golden.recorded import FACTS_KEY, RecordedGolden, read_recorded, require_intact
from weightsmith.verification.golden.refusal import refuse

Golden = RecordedGolden | OutsideGolden
_AS_SOURCE = "To compare with a checkpoint, give it as --source SRC."


def is_our_golden(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return FACTS_KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def read_golden(path: Path) -> Golden:
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and no golden file. {_AS_SOURCE}")
    if not path.is_file():
        raise InputError(f"{path}: no such golden file. Write one with `weightsmith golden record SRC FILE`.")
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            is_weights = sum(name.endswith("weight") for name in names) > len(names) / 2
            if is_weights and FACTS_KEY not in metadata:  # It may be huge.
                raise InputError(f"{path}: is no golden: it has no input_ids, and holds weights. {_AS_SOURCE}")
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError) as error:
        with path.open("rb") as stream:
            pointer = stream.read(len(LFS_POINTER)) == LFS_POINTER
        refuse(
            path,
            "it is a Git LFS pointer; run `git lfs pull`" if pointer else f"it is not safetensors ({cause(error)})",
        )
    if FACTS_KEY in metadata:
        require_intact(path, tensors, metadata[FACTS_KEY])
        return read_recorded(path, tensors, metadata[FACTS_KEY])
    oracle = metadata.get("oracle", f"outside golden {path.name}")
    return OutsideGolden(name=str(path), oracle=oracle, entries=tensors, dtype=metadata.get("dtype", ""))
