"""What reading and writing GGUF agree on: numbers, keys and the names of a split file's parts."""

import re

MAGIC = b"GGUF"
VERSION = 3
SUFFIX = ".gguf"
ALIGNMENT = 32
MOST_AXES = 4
LONGEST_TENSOR_NAME = 63
MOST_PARTS = 0xFFFF
EMBEDDING = "token_embd.weight"

ALIGNMENT_KEY = "general.alignment"
ARCHITECTURE_KEY = "general.architecture"
PART_NUMBER_KEY = "split.no"
PART_COUNT_KEY = "split.count"
TENSOR_COUNT_KEY = "split.tensors.count"

VALUE_TYPES = ("u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64")
"""In the order of their numbers."""
TENSOR_TYPES = {
    0: "F32", 1: "F16", 30: "BF16", 28: "F64", 43: "F8_E4M3", 24: "I8", 25: "I16", 26: "I32", 27: "I64",
    2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 41: "Q1_0", 42: "Q2_0",
    10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K",
    16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S",
    23: "IQ4_XS", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4",
}  # fmt: skip

_SHARED_KEYS = ("general.", "tokenizer.")
_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", re.DOTALL)


def is_gguf(name: str) -> bool:
    return name.endswith(SUFFIX)


def is_shared_key(key: str) -> bool:
    return key.startswith(_SHARED_KEYS)


def full_key(key: str, architecture: str) -> str:
    """A model's own settings are filed under its architecture."""
    return key if is_shared_key(key) else f"{architecture}.{key}"


def whole_name(name: str) -> str:
    """`model.gguf`, for that or for `model-00002-of-00003.gguf`."""
    return match[1] + SUFFIX if (match := _PART.fullmatch(name)) else name


def part_names(whole: str, count: int) -> list[str]:
    stem = whole[: -len(SUFFIX)]
    return [f"{stem}-{number:05}-of-{count:05}{SUFFIX}" for number in range(1, count + 1)]


def parts_with(name: str) -> list[str]:
    """Every file of the model that this one belongs to, going by its name."""
    match = _PART.fullmatch(name)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return [name]
    return part_names(whole_name(name), int(match[3]))


def padded(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment
