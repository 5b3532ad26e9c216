"""Reads a SentencePiece model. It is a protocol buffer, of which few fields matter here."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_ALGORITHM, _BPE = 3, 2
_CHARACTER_MAP, _DUMMY_PREFIX, _TRIMS_SPACES = 2, 3, 4
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


@dataclass(frozen=True)
class SentencePieces:
    texts: list[str]
    scores: list[float]
    types: list[int]
    """Numbered as in a GGUF."""
    is_bpe: bool
    adds_space: bool
    normalizes: bool


def read_piece_model(data: bytes) -> SentencePieces:
    """Raises ValueError if it is none."""
    try:
        fields = list(_fields(data))
        pieces = [dict(_fields(value)) for number, value in fields if number == _PIECE]
        trainer, normalizer = (dict(_fields(dict(fields).get(number, b""))) for number in (_TRAINER, _NORMALIZER))
        return SentencePieces(
            texts=[piece[_TEXT].decode() for piece in pieces],
            scores=[struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces],
            types=[piece.get(_TYPE, 1) for piece in pieces],
            is_bpe=trainer.get(_ALGORITHM) == _BPE,
            adds_space=bool(normalizer.get(_DUMMY_PREFIX, True)),
            normalizes=bool(normalizer.get(_CHARACTER_MAP) or normalizer.get(_TRIMS_SPACES, True)),
        )
    except (LookupError, TypeError, AttributeError, struct.error):
        raise ValueError("it is no SentencePiece model") from None


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, form = tag >> 3, tag & 7
        if form == _VARINT:
            value, at = _varint(data, at)
            yield number, value
            continue
        size, at = _varint(data, at) if form == _SIZED else (_FIXED_SIZES[form], at)
        if at + size > len(data):
            raise IndexError
        yield number, data[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise IndexError
