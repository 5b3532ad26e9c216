"""Reads SentencePiece's tokenizer.model, a protocol buffer of which we need eight fields."""

import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from weightsmith.conversion.gguf_tokenizer.table import BYTE, NORMAL

_VARINT, _LENGTH_FIRST = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_ALGORITHMS = {1: "unigram", 2: "BPE", 3: "word", 4: "character"}


class ParsedPieces(Struct, frozen=True):
    pieces: list[tuple[str, int, float]]
    """Text, type and score, by id."""
    algorithm: str
    maps_characters: bool
    adds_space: bool
    joins_spaces: bool


def parse_piece_model(data: bytes) -> ParsedPieces:
    """Raises ValueError for anything else."""
    try:
        sections = list(_fields(data))
        pieces = [_piece(value) for number, value in sections if number == 1]
        trainer, normalizer = (dict(_fields(dict(sections).get(number, b""))) for number in (2, 3))
    except (IndexError, KeyError, TypeError, AttributeError, struct.error):
        raise ValueError("it is cut off, or is no SentencePiece model") from None
    if not pieces or not trainer:
        raise ValueError("it is cut off, or is no SentencePiece model")
    return ParsedPieces(
        pieces,
        algorithm=_ALGORITHMS.get(trainer.get(3, 1), "unknown"),
        maps_characters=bool(normalizer.get(2)),
        adds_space=bool(normalizer.get(3, True)),
        joins_spaces=bool(normalizer.get(4, True)),
    )


def _piece(data: bytes) -> tuple[str, int, float]:
    fields = dict(_fields(data))
    kind = fields.get(3, NORMAL)
    if not NORMAL <= kind <= BYTE:
        raise ValueError(f"a piece has the unknown type {kind}")
    return fields[1].decode(), kind, struct.unpack("<f", fields.get(2, bytes(4)))[0]


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with an integer or with bytes."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, form = divmod(tag, 8)
        if form == _VARINT:
            value, at = _varint(data, at)
            yield number, value
            continue
        size, at = _varint(data, at) if form == _LENGTH_FIRST else (_FIXED_SIZES[form], at)
        if at + size > len(data):
            raise IndexError
        yield number, data[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    value = 0
    for place in range(10):
        value |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return value, at + place + 1
    raise IndexError
