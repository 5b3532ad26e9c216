"""Indices in tensor names, and how alike two names are. Names only break ties between equal values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

STACK_INDEX = "e"
_NUMBER = re.compile(rf"\{{{STACK_INDEX}\}}|[0-9]+")


def natural(name: str) -> list[str]:
    """A sort key that puts layer 2 before layer 10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"([0-9]+)", name)]


class Numbering:
    """Tells indices (`layers.3.`, `block3_`) from digits that belong to a word (`w13`, `ln_2`)."""

    def __init__(self, names: Iterable[str]) -> None:
        self.split = lru_cache(maxsize=None)(self._split)
        seen = defaultdict(set)
        for name in names:
            for match in _NUMBER.finditer(name):
                seen[_context(match)].add(match[0])
        self.counting = {context for context, found in seen.items() if found >= {"0", "1"} or found >= set("1234")}

    def _split(self, name: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """The text around a name's indices, and the indices."""
        pieces, numbers, position = [], [], 0
        for match in _NUMBER.finditer(name):
            text, start, end = match[0], match.start(), match.end()
            alone = name[start - 1 : start] in ("", ".") and name[end : end + 1] in ("", ".")
            plain = text.isdigit() and len(text) < 10 and text == str(int(text))
            if plain and (alone or _context(match) in self.counting):
                pieces.append(name[position:start])
                numbers.append(int(text))
                position = end
        return (*pieces, name[position:]), tuple(numbers)


def _context(match: re.Match[str]) -> str:
    return _NUMBER.sub("#", match.string[: match.start()])


def joined(pieces: Sequence[str], indices: Iterable[object]) -> str:
    return "".join(f"{piece}{index}" for piece, index in zip(pieces, [*indices, ""], strict=True))


class Affinity:
    def __init__(self, numbering: Numbering) -> None:
        self.split = numbering.split
        self.layers: Counter[tuple[tuple[int, ...], tuple[int, ...]]] = Counter()

    def learn(self, source: str, target: str) -> None:
        """Note a pair that values have settled, in case the two sides count layers differently."""
        self.layers[self.split(source)[1][:1], self.split(target)[1][:1]] += 1

    def __call__(self, source: str, target: str) -> tuple[bool, bool, bool, float]:
        """Greater for a likelier pair: same name, layers seen together, same indices, shared spelling."""
        (source_text, source_indices), (target_text, target_indices) = self.split(source), self.split(target)
        shared = min(len(source_indices), len(target_indices)) or None
        a, b = _trigrams(source_text), _trigrams(target_text)
        return (
            source == target,
            self.layers[source_indices[:1], target_indices[:1]] > 0,
            source_indices[:shared] == target_indices[:shared],
            len(a & b) / len(a | b),
        )


@lru_cache(maxsize=4096)
def _trigrams(pieces: tuple[str, ...]) -> frozenset[str]:
    text = re.sub(r"[\W_]+", " ", f" {' '.join(pieces).lower()} ") + "  "
    return frozenset(text[start : start + 3] for start in range(len(text) - 2))
