"""How large an input may be. Each limit is well above real use and is checked before the costly step."""

from weightsmith.support.errors import InputError

MAX_HEADER_BYTES = 100_000_000  # the safetensors library's own limit
MAX_INDEX_BYTES = 128 << 20
MAX_MANIFEST_BYTES = 512 << 20
MAX_CONFIG_BYTES = 8 << 20
MAX_METADATA_BYTES = 512 << 20
MAX_TENSORS = 1_000_000
MAX_KEYS = 65_536
MAX_ITEMS = 8_000_000  # in all the arrays of a GGUF header; a large vocabulary takes 1.5 million
MAX_DIMENSIONS = 32
MAX_NAME_LENGTH = 1024
MAX_DEPTH = 32


def check_limit(where: object, what: str, found: int, limit: int) -> None:
    if found > limit:
        raise InputError(
            f"{where}: {found:,} {what}, past the limit of {limit:,}. Check that this is the file you meant."
        )
