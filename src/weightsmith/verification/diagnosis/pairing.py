"""Reads stray tensors under other names, and finds by a golden's fingerprints which names are theirs."""

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor

from weightsmith.reference.reader import ROW_BLOCK, Reader
from weightsmith.reference.storage import Storage
from weightsmith.support.folding import template_of
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.lookup import FingerprintIndex
from weightsmith.verification.diagnosis.screening import residue
from weightsmith.verification.evidence.fingerprints import summarise

Pairs = Mapping[str, str]
"""For a name of the layout, the stray name that its tensor goes by in the folder."""


class Pairing:
    def __init__(self, comparison: Comparison) -> None:
        self.subject, self.baseline = comparison.subject, comparison.baseline
        quantized = self.subject.reader.quantized
        held = (stored for stored in self.subject.binding.tensors() if stored.parts[0].name not in quantized)
        self.places = {name: (stored, expert) for stored in held for expert, name in enumerate(stored.names())}
        """Each name of the layout, with the expert that it is for."""

    def reader(self, pairs: Pairs) -> Reader:
        reader, ranks = self.subject.reader, []
        for table in reader.storage.ranks:
            renamed = {name: tensor for name, stray in pairs.items() if (tensor := table.get(stray))}
            ranks.append(ChainMap(renamed, table))  # type: ignore[arg-type]  # Only the first is ever written to.
        return replace(reader, storage=Storage(ranks, reader.device))

    def fits(self, name: str, stray: str) -> bool:
        stored, ranks = self.places[name][0], self.subject.reader.storage.ranks
        shape = stored.local_shape(self.subject.cuts(stored))
        tensors = [table.get(stray) or table.get(name) for table in ranks]
        return all(tensor and tensor.shape == shape and tensor.dtype in stored.dtypes for tensor in tensors)

    def proves(self, name: str, stray: str) -> bool:
        """Whether the stray tensor has the fingerprint of every weight that belongs under the name."""
        if name not in self.places or not self.fits(name, stray):
            return False
        (stored, own), reader, expected = self.places[name], self.reader({name: stray}), self.baseline.fingerprints
        return all(
            part.name in expected
            and residue(part, expected[part.name][expert], expert, partial(reader.rows, part))
            <= self.baseline.tolerances.weights
            for part in stored.parts
            for expert in ([own] if stored.per_expert else range(part.copies))
        )

    def by_values(self, missing: Iterable[str], strays: Collection[str]) -> dict[str, str]:
        """Where several tensors hold the same values, none is paired."""
        kinds: dict[Hashable, list[str]] = defaultdict(list)
        for name in missing:
            if name in self.places and (parts := self.places[name][0].parts)[0].name in self.baseline.fingerprints:
                kinds[template_of(name), tuple(part.shape for part in parts)].append(name)
        pairs = {}
        for names in kinds.values():
            starts = ((stray, self._start(names[0], stray)) for stray in strays if self.fits(names[0], stray))
            index = FingerprintIndex(starts, self.baseline.tolerances.weights)
            for name in names:
                stored, expert = self.places[name]
                first = stored.parts[0]
                wanted = self.baseline.fingerprints[first.name][expert][: None if len(first.shape) == 1 else 1]
                found = list(itertools.islice(index.holders(wanted), 2))
                if len(found) == 1 and self.proves(name, found[0]):
                    pairs[name] = found[0]
        claims = Counter(pairs.values())
        return {name: stray for name, stray in pairs.items() if claims[stray] == 1}

    def _start(self, name: str, stray: str) -> Tensor:
        """The stray's fingerprint when it is read as `name`; of a matrix, the first block only."""
        stored, expert = self.places[name]
        first = stored.parts[0]
        height = first.rows if len(first.shape) == 1 else min(first.rows, ROW_BLOCK)
        return summarise(first, 0, self.reader({name: stray}).rows(first, expert, 0, height)).cpu()
