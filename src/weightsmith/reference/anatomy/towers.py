"""The layers that turn a picture into tokens."""

from dataclasses import replace

from weightsmith.reference.anatomy.pieces import Piece


def vision_tower(under: str, *pieces: Piece) -> list[Piece]:
    """`pieces`, as far as they lie in the module `under`. Its attention keeps no cache, so it is a kind of its own."""
    kinds = {"attention": "tower_attention"}
    return [
        replace(
            piece, kind=kinds.get(piece.kind, piece.kind), at=rf"{under}\.(?:.*\.)?(?:{piece.at})", section="vision"
        )
        for piece in pieces
    ]
