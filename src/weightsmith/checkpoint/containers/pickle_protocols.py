"""Respells a pickle of protocol 3 to 5 in protocol 2, the only one that torch's weights-only reader knows in full.

Nothing is built or called here, so that reader still decides what is safe.
"""

import io
import pickle
import pickletools
import struct
from collections.abc import Iterator
from typing import Any

_TEXTS = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
_BYTES = ("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8")
_LONGEST_NAME = 255
# Sets hold no weights, so lists can stand in for them.
_SPELLINGS = {
    "PROTO": pickle.PROTO + b"\x02",
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}


def is_later_protocol(start: bytes) -> bool:
    return start[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05")


def in_protocol_2(data: bytes, count: int = 1) -> bytes:
    """`data` with the `count` pickles at its start respelt."""
    stream = io.BytesIO(data)
    return b"".join([*(_respelt(_operations(stream, data)) for _ in range(count)), stream.read()])


def _operations(stream: io.BytesIO, data: bytes) -> Iterator[tuple[str, Any, bytes]]:
    for code, argument, start in pickletools.genops(stream):
        if code.name != "FRAME":
            yield code.name, argument, data[start : stream.tell()]


def _respelt(operations: Iterator[tuple[str, Any, bytes]]) -> bytes:
    """Short texts stay out of the memo and are repeated, so that a class's name can be taken back off the end."""
    parts: list[bytes | str] = []
    memo: dict[int, bytes | str] = {}
    for name, argument, raw in operations:
        if name in _TEXTS:
            parts.append(argument if len(argument) <= _LONGEST_NAME else _text(argument))
        elif name in _BYTES:
            parts.append(b"c_codecs\nencode\n" + _text(argument.decode("latin1")) + _text("latin1") + b"\x86R")
        elif name == "MEMOIZE":
            index = struct.pack("<I", len(memo))
            if isinstance(parts[-1], str):
                memo[len(memo)] = parts[-1]
            else:
                memo[len(memo)] = pickle.LONG_BINGET + index
                parts.append(pickle.LONG_BINPUT + index)
        elif name in ("BINGET", "LONG_BINGET"):
            parts.append(memo.get(argument, raw))
        elif name == "STACK_GLOBAL":
            parts[-2:] = [pickle.GLOBAL + f"{parts[-2]!s}\n{parts[-1]!s}\n".encode()]
        else:
            parts.append(_SPELLINGS.get(name, raw))
    return b"".join(_text(part) if isinstance(part, str) else part for part in parts)


def _text(text: str) -> bytes:
    data = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(data)) + data
