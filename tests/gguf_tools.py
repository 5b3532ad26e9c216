"""Edits GGUF files with llama.cpp's own package, so that no test rests on our reader or writer."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind

from weightsmith import convert

CASES = Path(__file__).parents[1] / "golden/gguf"
_SCRATCH = TemporaryDirectory()


@cache
def official_file(case, name):
    """The q8_0 files are kept as digests alone, to which test_gguf_cases.py holds the keys and tensors made here."""
    if name != "q8_0":
        return CASES / case / f"{name}.gguf"
    return convert(CASES / case / "source", Path(_SCRATCH.name, f"{case}.gguf"), quantize=name).out


@dataclass
class File:
    keys: dict
    """Each is (value, its types)."""
    tensors: dict
    """Each is (bytes as [..., rows, bytes of a row], its type)."""

    @staticmethod
    def read(path):
        reader = gguf.GGUFReader(path)
        keys = {name: (f.contents(), f.types) for name, f in reader.fields.items() if not name.startswith("GGUF.")}
        return File(keys, {t.name: (np.array(t.data).view(np.uint8), t.tensor_type) for t in reader.tensors})

    def whole(self, name):
        return f"{self.keys['general.architecture'][0]}.{name}"

    def set(self, name, value, *kinds):
        self.keys[self.whole(name)] = value, list(kinds) or self.keys[self.whole(name)][1]

    def values(self, name):
        return gguf.dequantize(*self.tensors[name]).copy()

    def put(self, name, values, dtype=None):
        dtype = self.tensors[name][1] if dtype is None else dtype
        self.tensors[name] = gguf.quantize(np.ascontiguousarray(values, np.float32), dtype).view(np.uint8), dtype

    def quantized(self, dtype):
        for name, (_, own) in self.tensors.items():
            if own != Type.F32:
                values = self.values(name)
                self.put(name, values, dtype if values.shape[-1] % 32 == 0 else Type.F16)
        return self

    def write(self, path):
        writer = gguf.GGUFWriter(path, self.keys["general.architecture"][0])
        for name, (value, kinds) in self.keys.items():
            if name != "general.architecture":
                writer.add_key_value(name, value, kinds[0], kinds[-1] if kinds[0] == Kind.ARRAY else None)
        for name, (data, dtype) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=dtype)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
