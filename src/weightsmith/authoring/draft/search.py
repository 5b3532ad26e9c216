"""Explains a target checkpoint's tensors by a source's, from their values."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from weightsmith.authoring.draft.arrangement import arrange
from weightsmith.authoring.draft.embedding import Embedded, Embedder, Match
from weightsmith.authoring.draft.names import Affinity, joined
from weightsmith.authoring.draft.probes import SMALL, Likeness, Probe, equal
from weightsmith.authoring.draft.relations import Fitter, Kind, apply, could_hold
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape

_MOST_EXACT_CANDIDATES = 24
_MOST_ARITHMETIC_CANDIDATES = 4
# Unrelated heads seldom reach this. A matrix has an axis that shows its likeness; a vector's one axis may be
# permuted, repeated or mostly rounded away, so vectors and tiny tensors are tried without.
_CLEAR_LIKENESS = 20
_TINY = 1024
_MOVE_POINTS, _FIT_POINTS = 64, 2048  # Samples of a large tensor; the final check reads all of it.
# A constant that is fitted to fewer different values than this explains nothing.
_LEAST_DISTINCT: dict[Kind, int] = {"same": 1, "neg_exp": 1, "offset": 2, "scale": 2, "affine": 5}


class _Side:
    """The tensors of one checkpoint, as candidates for being parts of the other's."""

    def __init__(self, probes: list[Probe]) -> None:
        self.probes, self.likeness = probes, Likeness(probes)
        self.place = {probe: n for n, probe in enumerate(probes)}
        self.named = {probe.name: probe for probe in probes}
        self.firsts = np.array([probe.first for probe in probes])
        self.sizes = np.array([probe.size for probe in probes])
        self.varied_floats = np.array([not p.constant and p.dtype in FLOATS for p in probes], bool)
        self.faint = np.array([_is_faint(probe) for probe in probes], bool)
        self.used = np.zeros(len(probes), bool)
        self.twins = defaultdict(list)
        for probe in probes:
            self.twins[probe.signature].append(probe)

    def unused(self) -> list[Probe]:
        return [self.probes[n] for n in np.flatnonzero(~self.used)]


class Matcher:
    def __init__(self, sources: list[Probe], targets: list[Probe], affinity: Affinity, fitter: Fitter) -> None:
        self.sources, self.targets = _Side(sources), _Side(targets)
        self.affinity, self.fitter = affinity, fitter
        self.findings: list[Match] = []
        self.guessed: list[str] = []
        """Targets for which equal values left a choice."""
        self._only_part_of_one_target: set[Probe] = set()

    def run(self) -> None:
        """Plain moves first, as they are cheap to find and leave few candidates for arithmetic."""
        for arithmetic in (False, True):
            for split, wholes in ((False, self.targets), (True, self.sources)):
                # Duplicates last: by then it is known which layers go together.
                for whole in sorted(wholes.unused(), key=lambda probe: len(wholes.twins[probe.signature]) > 1):
                    if not whole.constant and (finding := self._explain(whole, split, arithmetic)):
                        self.accept(finding)
        self._share_constants()

    def accept(self, finding: Match) -> None:
        self.findings.append(finding)
        for side, probes in ((self.sources, finding.sources), (self.targets, finding.targets)):
            side.used[[side.place[probe] for probe in probes]] = True
        if len(finding.placements) == 1 and not finding.split:
            self._only_part_of_one_target.update(finding.sources)
        rivals = [twin for probe in finding.sources for twin in self.sources.twins[probe.signature][:2]]
        if len(rivals) == len(finding.sources):
            self.affinity.learn(finding.sources[0].name, finding.targets[0].name)
        elif [probe.name for probe in finding.sources] != [probe.name for probe in finding.targets]:
            self.guessed += [probe.name for probe in finding.targets]

    def _explain(self, whole: Probe, split: bool, arithmetic: bool) -> Match | None:
        """Place a part at the origin, then at each corner where a part ends."""
        side = self.targets if split else self.sources
        placements: list[Embedded] = []
        free = ~side.used
        corners = [((0,) * len(whole.shape), 0, -1)]  # with the axis and the placement that led there
        seen = set()
        while corners:
            corner, axis, parent = heapq.heappop(corners)
            if corner in seen:
                continue
            seen.add(corner)
            placed = self._next_in_stack(whole, corner, placements[parent], split, free) if placements else None
            if not placed and any(placement.covers(corner) for placement in reversed(placements)):
                continue
            if placed := placed or self._place(whole, corner, split, arithmetic, free):
                placements.append(placed)
                free[side.place[placed.part]] = False
                ends = [(placed.run(axis), axis) for axis in range(len(corner))]
            elif not placements:
                return None
            elif whole.at(np.array([whole.offset(corner)]))[0] == 0:  # padding, perhaps between two parts
                ends = [(int(distance), axis) for distance in np.flatnonzero(whole.line(corner, axis))[:1]]
            elif split and arithmetic:  # at the last attempt, the rest of a source may be trimmed off
                ends = []
            else:
                return None
            for distance, axis in ends:
                if corner[axis] + distance < whole.shape[axis]:
                    onward = (*corner[:axis], corner[axis] + distance, *corner[axis + 1 :])
                    heapq.heappush(corners, (onward, axis, len(placements) - 1))
        finding = Match(whole, tuple(placements), split)
        if len(placements) > 1 and any(side.used[side.place[placed.part]] for placed in placements):
            return None
        return finding if arrange(finding, self.affinity.split) else None

    def _next_in_stack(
        self, whole: Probe, corner: Shape, previous: Embedded, split: bool, free: np.ndarray
    ) -> Embedded | None:
        """A short cut for hundreds of experts: the tensor with the next index, placed like the last."""
        side = self.targets if split else self.sources
        pieces, numbers = self.affinity.split(previous.part.name)
        part = side.named.get(joined(pieces, (*numbers[:-1], numbers[-1] + 1))) if numbers else None
        if part is None or not free[side.place[part]] or part.constant:
            return None
        placed = replace(previous, part=part, base=corner)
        if (part.shape, part.dtype) != (previous.part.shape, previous.part.dtype) or not placed.fits(whole.shape):
            return None
        values, expected = Embedder(part, whole, corner, "same", split).sample(placed.digits, _MOVE_POINTS)
        return placed if equal(apply(placed.steps, values), expected).all() else None

    def _place(self, whole: Probe, corner: Shape, split: bool, arithmetic: bool, free: np.ndarray) -> Embedded | None:
        for part, kind in self._candidates(whole, corner, split, arithmetic, free):
            source, target = (whole, part) if split else (part, whole)
            embedder = Embedder(part, whole, corner, kind, split)
            for digits in islice(embedder.embeddings(), 3):
                if not (split or part.constant or self._has_free_twin(part, free)):
                    digits = embedder.with_repeats(digits)
                count = SMALL // 8 if whole.size <= SMALL else _MOVE_POINTS if kind == "same" else _FIT_POINTS
                values, expected = embedder.sample(digits, count)
                if kind != "same" and len(np.unique(expected)) < _LEAST_DISTINCT[kind]:
                    break
                if (steps := self.fitter.fit(kind, values, expected, source, target)) is not None:
                    return Embedded(part, corner, digits, steps)
        return None

    def _has_free_twin(self, part: Probe, free: np.ndarray) -> bool:
        """Equal neighbours are then more likely duplicates, such as upcycled experts, than repeats."""
        twins = self.sources.twins[part.signature]
        return any(twin is not part and free[self.sources.place[twin]] for twin in twins)

    def _candidates(
        self, whole: Probe, corner: Shape, split: bool, arithmetic: bool, free: np.ndarray
    ) -> Iterator[tuple[Probe, Kind]]:
        side = self.targets if split else self.sources
        possible = free.copy()
        if not split and not any(corner):  # a source may be copied, as a tied embedding is
            possible[[side.place[probe] for probe in self._only_part_of_one_target]] = True
        possible &= side.sizes <= whole.size
        heads = whole.heads_at(corner)

        def by_name(n: int) -> tuple[object, ...]:
            names = (whole.name, side.probes[n].name)
            return bool(free[n]), *self.affinity(*(names if split else names[::-1]))

        floats = side.varied_floats & (whole.dtype in FLOATS)
        firsts, here = np.broadcast_arrays(side.firsts[:, None], heads[0][0])
        first_values = (here, firsts) if split else (firsts, here)
        kind: Kind
        for kind in ("same", "neg_exp"):
            hits = could_hold(kind, *first_values, "BF16") & possible
            hits &= floats | (kind == "same")
            if hits.any():
                scores = side.likeness.scores(heads, hits)
                ranked = sorted(np.flatnonzero(hits).tolist(), key=lambda n: (scores[n], by_name(n)), reverse=True)
                fitting = (side.probes[n] for n in ranked if _may_be_part(side.probes[n], whole))
                yield from ((part, kind) for part in islice(fitting, _MOST_EXACT_CANDIDATES))
        if arithmetic:
            scores = side.likeness.scores(heads, possible & floats)
            clear = scores >= _CLEAR_LIKENESS
            repeating = any(len(head) > 1 and head[0] == head[1] for head in heads)
            faint = side.faint & (_is_faint(whole) or repeating)
            few_left = (free & floats).sum() <= 2 * _MOST_ARITHMETIC_CANDIDATES
            among = np.flatnonzero(possible & floats & (clear | faint | (free & few_left))).tolist()
            named = sorted(among, key=by_name, reverse=True)
            alike = sorted(named, key=lambda n: -scores[n])[:_MOST_ARITHMETIC_CANDIDATES]
            for n in dict.fromkeys(alike + named[:_MOST_ARITHMETIC_CANDIDATES]):
                yield from ((side.probes[n], "offset"), (side.probes[n], "scale"))
                if clear[n]:
                    yield side.probes[n], "affine"

    def _share_constants(self) -> None:
        """Rounding leaves a constant some freedom. Prefer one that serves every layer, so that rules fold."""
        families = defaultdict(list)
        for number, finding in enumerate(self.findings):
            for place, placed in enumerate(finding.placements):
                if any(step.amount for step in placed.steps):
                    key = self.affinity.split(placed.part.name)[0], placed.part.dtype, finding.whole.dtype
                    families[key].append((number, place))
        for members in families.values():
            pairs = [(self.findings[number], self.findings[number].placements[place]) for number, place in members]
            options = list(dict.fromkeys(placed.steps for _, placed in pairs))
            for finding, placed in pairs if len(options) > 1 else ():
                embedder = Embedder(placed.part, finding.whole, placed.base, "same", finding.split)
                values, expected = embedder.sample(placed.digits, SMALL // 8)
                options = [steps for steps in options if equal(apply(steps, values), expected).all()]
                if not options:
                    break
            for number, place in members if options else ():
                placements = list(self.findings[number].placements)
                placements[place] = replace(placements[place], steps=options[0])
                self.findings[number] = replace(self.findings[number], placements=tuple(placements))


def _is_faint(probe: Probe) -> bool:
    return probe.size <= _TINY or probe.size in probe.shape


def _may_be_part(part: Probe, whole: Probe) -> bool:
    """A constant fits into any padding, so it needs the shape of a part as well."""
    if not part.constant or (part.size == 1 and part.first):
        return True
    if len(part.shape) != len(whole.shape):
        return False
    return sum(a != b for a, b in zip(part.shape, whole.shape, strict=True)) <= 1
