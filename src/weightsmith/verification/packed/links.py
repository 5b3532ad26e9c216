"""Finds which tensor took the inverse of the factors by which a matrix's columns were rescaled.

AWQ and SmoothQuant multiply a matrix's columns, and divide what feeds them: a norm, or another matrix's rows. Nothing
here knows an architecture. A link is found from the numbers, and then holds in every layer.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.support.folding import template_of
from weightsmith.verification.packed.matrices import Matrix, Vector
from weightsmith.verification.packed.slopes import Slopes, sampled_columns

SURE = 100
"""In squared standard errors. Factors that add up to less cannot be told from 1."""
_MOST_EXPERTS, _MOST_TRIED, _UNEVEN = 8, 4, 3
Feeding = Callable[[int, int, int], Tensor | None]
"""(outputs of what feeds, columns, size of a head) -> for each column, the output that it reads; None if unfit."""


def _tiled(outputs: int, columns: int, head: int) -> Tensor | None:
    """Also a norm that all heads share."""
    return None if columns % outputs else torch.arange(columns) % outputs


def _last(outputs: int, columns: int, head: int) -> Tensor | None:
    """Also `up` behind `gate`, and `v` behind `q` and `k`."""
    return torch.arange(outputs - columns, outputs) if outputs >= columns else None


def _first(outputs: int, columns: int, head: int) -> Tensor | None:
    return torch.arange(columns) if outputs > columns else None


def _shared_heads(outputs: int, columns: int, head: int) -> Tensor | None:
    """`v`, alone or fused, where several heads of queries read each of its heads."""
    own = outputs if outputs < columns else (outputs - columns) // 2
    if not (head and 0 < own < columns) or columns % own or own % head:
        return None
    return torch.arange(outputs - own, outputs).view(-1, head).repeat_interleave(columns // own, 0).flatten()


def _every_third_head(outputs: int, columns: int, head: int) -> Tensor | None:
    fits = head and outputs == 3 * columns and columns % head == 0
    return torch.arange(outputs).view(-1, 3, head)[:, 2].flatten() if fits else None


@dataclass(frozen=True)
class Link:
    template: str
    """Of the name of what feeds."""
    feeding: Feeding
    offset: float | None = None
    """What a norm adds to its weight; None for a matrix."""

    def feeder_of(self, name: str) -> str:
        numbers = iter(_numbers(name))
        return re.sub(r"\{e\}", lambda _: next(numbers, ""), self.template)


def norm_factors(norm: Vector, offset: float) -> Tensor:
    """What its outputs were multiplied by; 1 where that cannot be said, or is not positive."""
    factors = (norm.found + offset) / (norm.source + offset)
    return factors.where((factors > 0) & factors.isfinite(), 1)


@dataclass(frozen=True)
class NormLinks:
    links: dict[str, Link]
    """By the template of the matrix."""
    faint: set[str]
    """The norms that changed too little for every matrix that might read them to show whether it does."""
    sure: set[str]
    """The templates whose link is beyond doubt."""
    unsmoothed: set[Matrix]
    """Those that clearly go against the link of their kind."""
    uneven: dict[str, list[Matrix]]
    """For each template, the matrices whose columns' slopes differ most, if more than noise explains."""


@dataclass(frozen=True)
class _Evidence:
    """Of one matrix, for one link. All are in squared standard errors."""

    matrix: Matrix
    spread: float
    """Of the columns' slopes."""
    gain: float
    """How much of that the link explains: about `size` if it holds, and minus that if not."""
    size: float

    @property
    def clear(self) -> bool:
        return abs(self.gain) > max(self.size, SURE) / 2


def link_norms(matrices: Sequence[Matrix], changed: Mapping[str, Vector]) -> NormLinks:
    by_layer: dict[str, list[Vector]] = defaultdict(list)
    for vector in changed.values():
        by_layer[_layer(vector.name)] += [vector] * (not vector.name.endswith("bias"))
    evidence: dict[str, dict[Link, list[_Evidence]]] = defaultdict(lambda: defaultdict(list))
    faint, spreads = set(), defaultdict(list)
    for matrix in (each for each in matrices if max([each.expert, *map(int, _numbers(each.name)[1:])]) < _MOST_EXPERTS):
        slopes, template = sampled_columns(matrix), template_of(matrix.name)
        weights, logs = slopes.errors**-2, slopes.values.log()
        spreads[template].append(((spread := _spread(logs, weights)) / matrix.columns, matrix))
        for norm in by_layer[_layer(matrix.name)]:
            if (index := _tiled(len(norm.found), matrix.columns, 0)) is None:
                continue
            for offset in (0.0, 1.0):
                theirs = norm_factors(norm, offset).log()[index]
                found = _Evidence(matrix, spread, spread - _spread(logs + theirs, weights), _spread(theirs, weights))
                is_as_wide = len(norm.found) == matrix.columns
                if is_as_wide or found.clear:
                    evidence[template][Link(template_of(norm.name), _tiled, offset)].append(found)
                faint |= {norm.name} if is_as_wide and found.size < SURE and not offset else set()
    links = {template: best for template, own in evidence.items() if (best := _best(own))}
    clear = [each for template, link in links.items() for each in evidence[template][link] if each.clear]
    ranked = {template: sorted(own, key=lambda each: -each[0])[:_MOST_TRIED] for template, own in spreads.items()}
    uneven = {template: [matrix for spread, matrix in own if spread > _UNEVEN] for template, own in ranked.items()}
    against = {each.matrix for each in clear if each.gain < 0}
    return NormLinks(links, faint, {template_of(each.matrix.name) for each in clear if each.gain > 0}, against, uneven)


def _best(candidates: Mapping[Link, Sequence[_Evidence]]) -> Link | None:
    """One layer that shows a link is enough, since another may be the one at fault."""

    def is_borne_out(own: Sequence[_Evidence]) -> bool:
        return any(each.clear and each.gain > 0 for each in own) or sum(each.gain for each in own) > 0

    def merit(link: Link) -> float:
        return sum((max(each.gain, 0) / max(each.spread, SURE)) ** 4 for each in candidates[link])

    return max((link for link, own in candidates.items() if is_borne_out(own)), key=merit, default=None)


def link_rows(
    matrix: Matrix, siblings: Sequence[Matrix], slopes_of: Callable[[Matrix], Slopes], head: int
) -> Iterator[tuple[float, Link]]:
    """Those whose rows' slopes explain most of how this matrix's columns' differ, each with its merit."""
    columns = sampled_columns(matrix)
    for other in (each for each in siblings if each is not matrix):
        for feeding in (_last, _first, _shared_heads, _every_third_head):
            if (index := feeding(other.rows, matrix.columns, head)) is not None:
                rows = slopes_of(other)[index]
                weights, logs = 1 / (columns.errors.square() + rows.errors.square()), columns.values.log()
                before, after = _spread(logs, weights), _spread(logs + rows.values.log(), weights)
                if before > max(2 * after, after + SURE):
                    yield before - after, Link(template_of(other.name), feeding)


def _spread(logs: Tensor, weights: Tensor) -> float:
    """About their mean, in squared standard errors."""
    mean = (logs * weights).sum() / weights.sum().clamp(min=1e-30)
    return float(((logs - mean).square() * weights).sum())


def _numbers(name: str) -> list[str]:
    return re.findall(r"(?<![^.])\d+(?=\.)", name)


def _layer(name: str) -> str:
    """Empty outside the layers."""
    found = re.match(r"(.*?\.)??\d+\.", name)
    return found[0] if found else ""
