"""Files and values, made small enough for a golden."""

import json
from typing import Any

import xxhash

from weightsmith.checkpoint.side_files import TOKENIZER_SETTINGS_NAME, Purpose, purpose_of

_LONGEST_VALUE = 4000
_LEVELS_KEPT = 2


def digest_of(content: Any) -> str:
    text = content if isinstance(content, bytes | str) else json.dumps(content, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))


def file_digest(name: str, data: bytes) -> str:
    """Git may change the line ends of code and papers, which mean the same either way."""
    return digest_of(data.replace(b"\r\n", b"\n") if purpose_of(name) in (Purpose.CODE, Purpose.PAPER) else data)


def value_digest(name: str, data: bytes) -> str:
    """JSON by its value, so that spacing does not count; a template within it is compared elsewhere."""
    try:
        content = json.loads(data) if name.endswith(".json") else data
    except (ValueError, RecursionError):
        content = data
    if name == TOKENIZER_SETTINGS_NAME and isinstance(content, dict):
        content.pop("chat_template", None)
    return digest_of(content)


def as_text(value: Any) -> str:
    """JSON in which each long value within a section, such as a bank of filters, is replaced by its digest."""
    return json.dumps(_shortened(value, _LEVELS_KEPT), sort_keys=True, separators=(",", ":"))


def _shortened(value: Any, depth: int) -> Any:
    if isinstance(value, dict) and depth:
        return {key: _shortened(item, depth - 1) for key, item in value.items()}
    return value if len(json.dumps(value)) <= _LONGEST_VALUE else f"a long value with the digest {digest_of(value)}"
