"""A vocabulary or a list of merges in about 4 kB, from which an entry that differs can still be named."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import xxhash

from weightsmith.verification.evidence.side_files.digests import digest_of

_PRIME = (1 << 31) - 1
_BUCKETS = 101
_SAMPLES = 24
_LONGEST_SAMPLE = 100

Entries = Mapping[int, str]


class Mismatch(NamedTuple):
    place: int
    expected: str | None
    """None where it cannot be told, or there was none."""
    was_absent: bool = False


class TableSketch(msgspec.Struct, frozen=True):
    """The digest decides. The rest only finds an example."""

    digest: str
    count: int
    sums: list[tuple[int, int]]
    """For the places that leave each remainder: the sums of hash and of place * hash, modulo a prime."""
    samples: list[tuple[int, str]]

    @staticmethod
    def of(entries: Entries) -> "TableSketch":
        ordered = sorted(entries.items())
        spread = [*ordered[:: len(ordered) // _SAMPLES + 1], *ordered[-1:]]
        samples = [(place, text) for place, text in spread if len(text) <= _LONGEST_SAMPLE]
        sums = _sums(entries, min(_BUCKETS, len(entries) + 1))
        return TableSketch(digest_of(ordered), len(entries), sums, samples)

    def matches(self, entries: Entries) -> bool:
        return self.digest == digest_of(sorted(entries.items()))

    def example(self, entries: Entries) -> Mismatch | None:
        """Where one entry of a bucket differs, the quotient of the changes in its two sums is that entry's place."""
        samples = dict(self.samples)
        buckets, places = len(self.sums), len(entries) + self.count + max(samples, default=0)
        solved = {}
        for bucket, (was, now) in enumerate(zip(self.sums, _sums(entries, buckets), strict=True)):
            if change := (was[0] - now[0]) % _PRIME:
                place = (was[1] - now[1]) * pow(change, -1, _PRIME) % _PRIME
                if place % buckets == bucket and (place in entries or place <= places):
                    solved[place] = (change + (_hash(entries[place]) if place in entries else 0)) % _PRIME
        if not solved:
            return next((Mismatch(*each) for each in self.samples if entries.get(each[0]) != each[1]), None)
        place, hashed = min(solved.items())
        known = [*samples.values(), *(entries[other] for other in solved if other in entries)]
        return Mismatch(place, next((text for text in known if _hash(text) == hashed), None), not hashed)


def _sums(entries: Entries, buckets: int) -> list[tuple[int, int]]:
    plain, weighted = [0] * buckets, [0] * buckets
    for place, text in entries.items() if buckets else ():
        hashed = _hash(text)
        plain[place % buckets] += hashed
        weighted[place % buckets] += place * hashed
    return [(first % _PRIME, second % _PRIME) for first, second in zip(plain, weighted, strict=True)]


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) % _PRIME
