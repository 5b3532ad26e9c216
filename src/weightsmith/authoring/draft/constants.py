"""Pairs tensors that hold one value throughout, such as zero biases and fresh norms, by shape and name."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from weightsmith.authoring.draft.arrangement import arrange
from weightsmith.authoring.draft.embedding import Digit, Embedded, Match
from weightsmith.authoring.draft.probes import Probe
from weightsmith.authoring.draft.relations import Formula, Kind
from weightsmith.authoring.draft.search import Matcher
from weightsmith.checkpoint.dtypes import FLOATS


def pair_constants(search: Matcher) -> None:
    sources = {probe.name: probe for probe in search.sources.unused() if probe.constant}
    targets = {probe.name: probe for probe in search.targets.unused() if probe.constant}

    def accept(finding: Match | None) -> None:
        if finding and arrange(finding, search.affinity.split):
            search.accept(finding)
            for table, probes in ((sources, finding.sources), (targets, finding.targets)):
                for probe in probes:
                    del table[probe.name]

    for name in [name for name in targets if name in sources]:
        accept(_pair(search, sources[name], targets[name]))
    for finding in list(search.findings):
        accept(_like_its_weight(search, finding, sources, targets))
    by_shape = defaultdict(list)
    for source in sources.values():
        by_shape[source.shape].append(source)
    pairs = [
        (source, target)
        for target in targets.values()
        for shape, alike in by_shape.items()
        if shape == target.shape or len(shape) == 1
        for source in alike
    ]
    ranked = []
    for source, target in pairs:
        _, layer, indices, spelling = search.affinity(source.name, target.name)
        same_value, same_shape = source.first == target.first, source.shape == target.shape
        if (layer or indices) and ((same_shape and (same_value or source.size > 1)) or spelling > 0.6):
            ranked.append(((layer, same_shape, same_value, indices, spelling), source, target))
    for _, source, target in sorted(ranked, key=lambda entry: entry[0], reverse=True):
        if source.name in sources and target.name in targets:
            accept(_pair(search, source, target))
            search.guessed += [target.name] * (target.name not in targets)


def _steps(search: Matcher, source: Probe, target: Probe) -> Formula | None:
    kinds: tuple[Kind, ...] = ("same", "offset") if target.dtype in FLOATS else ("same",)
    values, expected = np.array([source.first]), np.array([target.first])
    fits = (search.fitter.fit(kind, values, expected, source, target) for kind in kinds)
    return next((steps for steps in fits if steps is not None), None)


def _pair(search: Matcher, source: Probe, target: Probe) -> Match | None:
    """The source as it is or, for a vector, with each element repeated."""
    origin, steps = (0,) * len(target.shape), _steps(search, source, target)
    if source.shape == target.shape:
        digits = [Digit(size, axis, 1, axis, 1) for axis, size in enumerate(source.shape)]
    elif len(source.shape) == 1 and target.shape and target.shape[0] % source.size == 0:
        each = target.shape[0] // source.size
        digits = [Digit(source.size, 0, each, 0, 1), Digit(each, 0, 1, 0, 0)]
        digits += [Digit(size, axis, 1, 0, 0) for axis, size in enumerate(target.shape) if axis]
    else:
        return None
    if steps is None:
        return None
    if source.first != target.first or source.shape != target.shape:
        search.guessed.append(target.name)
    return Match(target, (Embedded(source, origin, tuple(d for d in digits if d.size > 1), steps),))


def _like_its_weight(
    search: Matcher, weight: Match, sources: dict[str, Probe], targets: dict[str, Probe]
) -> Match | None:
    """Constant biases go where their weights' output rows went."""
    bias: dict[Probe, Probe] = {}
    for probe in weight.sources:
        found = sources.get(probe.name.removesuffix("weight") + "bias")
        if found is None or len(found.shape) != 1 or len(probe.shape) != 2 or found.size not in probe.shape:
            return None
        bias[probe] = found
    first = weight.placements[0]
    rows = weight.sources[0].shape.index(bias[weight.sources[0]].size)
    axes = {(d.axis, d.part_axis) for d in first.digits if (d.axis if weight.split else d.part_axis) == rows}
    if len(axes) != 1:
        return None
    ((axis, part_axis),) = axes
    for probe in weight.targets:
        shape = probe.shape[part_axis if weight.split else axis :][:1]
        fitting = [t for t in targets.values() if t.shape == shape and t not in bias.values()]
        fitting = [t for t in fitting if t.first == bias[weight.sources[0]].first]
        if not fitting:
            return None
        bias[probe] = max(fitting, key=lambda target: search.affinity(probe.name, target.name)[2:])
    whole, placements = bias[weight.whole], []
    for placed in weight.placements:
        part = bias[placed.part]
        digits = tuple(replace(digit, axis=0, part_axis=0) for digit in placed.along(axis))
        source, target = (whole, part) if weight.split else (part, whole)
        steps = _steps(search, source, target) if source.first == target.first else None
        if steps is None or np.prod([digit.size for digit in digits if digit.part_step]) != part.size:
            return None
        placements.append(Embedded(part, (placed.base[axis],), digits, steps))
    return Match(whole, tuple(placements), weight.split)
