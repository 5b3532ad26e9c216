"""Swaps gate and up in one layer of a converted folder, in place, for `weightsmith verify` to find.

    python examples/plant_fault.py FOLDER [--layer N]

Running it again undoes the swap.
"""

import argparse
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file


def swap_gate_and_up(folder: Path, layer: int) -> set[str]:
    """Returns the names of the tensors that it changed."""
    swapped = set()
    for part in sorted(folder.glob("model-rank-*.safetensors")):
        with safe_open(part, "pt") as file:
            names = [name for name in list(file.keys()) if name.endswith(f".{layer}.mlp.gate_up_proj.weight")]
        if not names:
            continue
        tensors = load_file(part)
        for name in names:
            gate, up = tensors[name].chunk(2)
            tensors[name] = torch.cat([up, gate])
        changed = part.with_suffix(".tmp")  # the loaded tensors still map the old file
        save_file(tensors, changed, metadata={"format": "pt"})
        changed.replace(part)
        swapped.update(names)
    return swapped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a folder in the vllm layout")
    parser.add_argument("--layer", type=int, default=1)
    options = parser.parse_args()
    swapped = swap_gate_and_up(options.folder, options.layer)
    if not swapped:
        parser.error(f"{options.folder} has no mlp.gate_up_proj.weight in layer {options.layer}")
    print(f"Swapped gate and up in {', '.join(sorted(swapped))}")


if __name__ == "__main__":
    main()
