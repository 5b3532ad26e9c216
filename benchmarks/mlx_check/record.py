"""Writes golden/mlx/others.json: a digest of what mlx-lm makes of each further case in golden/ that it takes."""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import engine
import torch
from safetensors.torch import load_file
from sources import GOLDEN

import weightsmith


def digest(folder: Path) -> str:
    """Vectors are rounded to bfloat16, as we keep some wider."""
    found = hashlib.sha256()
    for name, tensor in sorted(load_file(folder / "model.safetensors").items()):
        held = tensor.bfloat16() if tensor.ndim == 1 else tensor
        found.update(f"{name} {held.dtype} {list(held.shape)}".encode() + held.view(torch.uint8).numpy().tobytes())
    return found.hexdigest()[:16]


def recorded(source: Path, scratch: Path) -> dict[str, str]:
    """mlx-lm is given our config, as it cannot read every spelling."""
    restated = shutil.copytree(source, scratch / "source", ignore=shutil.ignore_patterns("tokenizer*"))
    shutil.copyfile(
        weightsmith.convert(source, scratch / "ours", to="mlx").out / "config.json", restated / "config.json"
    )
    wanted = {"plain": 0, "affine8": 8} if source.parents[1].name == "gguf" else {"plain": 0}
    return {name: digest(engine.convert(restated, scratch / name, bits)) for name, bits in wanted.items()}


def main() -> None:
    official, lines = json.loads((GOLDEN / "mlx/official.json").read_text()), []
    for source in sorted([*GOLDEN.glob("gguf/*/source"), *GOLDEN.glob("families/*/source")]):
        case = source.parent.relative_to(GOLDEN)
        if case.name in official or (case.parent.name == "families" and (GOLDEN / "gguf" / case.name).exists()):
            continue
        try:
            with TemporaryDirectory() as scratch:
                lines.append(f'"{case}": {json.dumps(recorded(source, Path(scratch)))}')
        except (weightsmith.InputError, KeyError, ValueError) as error:
            print(f"left out {case}: {' '.join(str(error).split()):.150}")
    (GOLDEN / "mlx/others.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
