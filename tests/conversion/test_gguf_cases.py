"""Our GGUF files against those of llama.cpp's own converter. The gguf package reads them."""

import hashlib
import json

import gguf
import numpy as np
import pytest
from folder_tools import GOLDEN

from weightsmith import convert

CASES = sorted(path.parent for path in GOLDEN.glob("gguf/*/official.json"))
TYPE_NAMES = {"UINT32": "u32", "INT32": "i32", "FLOAT32": "f32", "BOOL": "bool", "STRING": "string"}
LONGEST_LISTED = 64
FREE_KEYS = ("general.name", "general.size_label")
OUR_OWN_KEYS = {
    # llama.cpp b9222 refuses the converter's list.
    "plamo2": {"plamo2.attention.head_count": {"type": "u32", "value": 4}},
}


def keys_of(reader):
    return {
        name: described(field)
        for name, field in reader.fields.items()
        if not name.startswith("GGUF.") and name not in FREE_KEYS
    }


def described(field):
    kind = TYPE_NAMES[field.types[-1].name] + "[]" * (len(field.types) - 1)
    if len(field.data) <= LONGEST_LISTED:
        return {"type": kind, "value": field.contents()}
    items = b"".join(part.tobytes() for part in field.parts[5:])  # After the key, the types and the length.
    return {"type": kind, "length": len(field.data), "sha256": hashlib.sha256(items).hexdigest()}


def tensors_of(reader, official):
    found = {}
    for tensor in reader.tensors:
        found[tensor.name] = entry = {"dtype": tensor.tensor_type.name, "shape": tensor.shape[::-1].tolist()}
        values, computed = tensor.data.ravel(), official.get(tensor.name, {}).get("values")
        if computed is None:
            entry["sha256"] = hashlib.sha256(values.tobytes()).hexdigest()
        else:
            is_near = len(computed) == len(values) and all(np.nextafter(np.float32(computed), values) == values)
            entry["values"] = computed if is_near else values.tolist()
    return found


@pytest.mark.sweep(
    keep=lambda case, quantize: not quantize or case.name in ("llama-256", "gemma3", "qwen3-moe", "deepseek-v3")
)
@pytest.mark.parametrize("quantize", [None, "q8_0"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_tensors_and_keys_equal_the_official_converters(case, quantize, tmp_path):
    official = json.loads((case / "official.json").read_text())
    keys = official["keys"] | OUR_OWN_KEYS.get(case.name, {})
    (tensors,) = json.loads((case / "targets.json").read_text())["targets"]["gguf"]["ranks"]
    if quantize:
        keys, tensors = keys | official["q8_0 keys"], tensors | official["q8_0 tensors"]
    convert(case / "source", tmp_path / "model.gguf", quantize=quantize)
    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    assert tensors_of(reader, tensors) == tensors
    assert keys_of(reader) == keys
