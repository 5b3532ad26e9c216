"""One digest of a sharded_state folder's names, shapes and values."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load_file


def folder_digest(folder):
    digest = hashlib.sha256()
    for file in sorted(Path(folder).glob("model-*-part-0.safetensors")):
        for name, tensor in sorted(load_file(file).items()):
            digest.update(f"{file.name} {name} {list(tensor.shape)}".encode())
            digest.update(comparable(name, tensor).numpy().tobytes())
    return digest.hexdigest()[:16]


def comparable(name, tensor):
    """In float32, since a tensor that vLLM only widens may be stored either way."""
    if name.endswith(".A"):  # exp may differ in the last bit. Rounded, its inverse is exactly the source's A_log.
        return tensor.float().neg().log().to(torch.float16)
    return tensor.float()
