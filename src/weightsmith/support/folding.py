"""Folds names that differ only by layer or expert index, so that reports stay short."""

import re
from collections.abc import Iterable

from weightsmith.support.text import listing

_INDEX = re.compile(r"\.(?<=[A-Za-z_]\.)([0-9]{1,18})(?!\w)")  # After a word, so that 0.5 is no index.


def spans(numbers: Iterable[int]) -> str:
    """`[0, 1, 2, 5]` as `0-2,5`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


def fold(texts: Iterable[str]) -> list[tuple[str, int]]:
    """Merge texts that differ only in the indices of dotted names: (`layers.{0-29}.mlp`, how many)."""
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for text in texts:
        pieces = _INDEX.split(text)
        groups.setdefault(tuple(pieces[::2]), []).append(pieces[1::2])
    folded = []
    for between, members in groups.items():
        columns = [set(column) for column in zip(*members, strict=True)]
        indices = [f".{min(found)}" if len(found) == 1 else f".{{{spans(map(int, found))}}}" for found in columns]
        folded.append(("".join(map(str.__add__, between, [*indices, ""])), len(members)))
    return folded


def summary(names: Iterable[str], most: int = 4) -> str:
    """A one-line list of folded names, cut after `most`."""
    return listing([text for text, _ in fold(names)], most)


def template_of(name: str) -> str:
    """A name without its layer and expert numbers."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "{e}", name)
