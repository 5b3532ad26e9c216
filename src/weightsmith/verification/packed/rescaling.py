"""The source, rescaled as a calibrated quantiser rescaled it. Each factor comes with its exact inverse."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial

import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.computed import computed, turned_rows
from weightsmith.reference.storage import in_memory, read_tensor
from weightsmith.support.folding import template_of
from weightsmith.verification.packed import slopes
from weightsmith.verification.packed.links import Link, link_norms, link_rows, norm_factors
from weightsmith.verification.packed.matrices import Matrix, SideBySide
from weightsmith.verification.packed.slopes import Slopes

_HALF_STEP = 2.0**-8
"""Of bfloat16, as a share of a value."""
_CLEARER, _STANDARD_ERRORS = 3, 6


class Rescaling:
    def __init__(self, pairing: SideBySide, head: int) -> None:
        self.pairing, self._head = pairing, head
        self._matrices = {(matrix.name, matrix.expert): matrix for matrix in pairing.matrices}
        self._row_slopes = lru_cache(maxsize=16)(self._fit_rows)
        self._between = lru_cache(maxsize=64)(self._fit_between)
        self._norm_columns = lru_cache(maxsize=16)(self._fit_norm_columns)
        of_norms = link_norms(pairing.matrices, pairing.changed)
        fed_by = {self._feeder(matrix, of_norms.links) for matrix in pairing.matrices}
        # One faint change alone is more likely a fault than smoothing.
        self.links = dict(of_norms.links) if of_norms.sure or len(fed_by & pairing.changed.keys()) > 1 else {}
        self._readers: dict[Matrix, Matrix] = {}
        self.links |= self._row_links([m for t, own in of_norms.uneven.items() if t not in of_norms.sure for m in own])
        for matrix in pairing.matrices:
            if feeder := self._matrices.get((self.feeder(matrix) or "", matrix.expert)):
                self._readers[feeder] = matrix
        self.faint = of_norms.faint if self.links else set()
        self.unsmoothed = {m for m in of_norms.unsmoothed if template_of(m.name) in of_norms.sure}
        self.norms = {
            name: link.offset
            for matrix in pairing.matrices
            if (link := self.links.get(template_of(matrix.name))) and link.offset is not None
            if (name := link.feeder_of(matrix.name)) in pairing.changed
        }
        """Those that were rescaled, each with the offset that it adds."""

    def feeder(self, matrix: Matrix) -> str | None:
        return self._feeder(matrix, self.links)

    def reader(self, matrix: Matrix) -> Matrix | None:
        """The matrix whose columns took the inverse of this one's rows' factors."""
        return self._readers.get(matrix)

    def touches(self, matrix: Matrix) -> bool:
        return matrix in self._readers or self._columns(matrix) is not None

    def right(self, matrix: Matrix, start: int, stop: int) -> Tensor:
        """What the quantiser was given."""
        return _scaled(matrix, self._rows(matrix), self._columns(matrix), start, stop)

    def doubt(self, matrix: Matrix) -> float:
        """How far `right` may be off, as a share."""
        reader = self._readers.get(matrix, matrix)
        errors = self._between(reader).errors if self._fed_by_rows(reader) else torch.zeros(1)
        fitted = errors.max().minimum(_CLEARER * errors[errors > 0].median()).nan_to_num(0, 0)
        return 2 * _HALF_STEP + _STANDARD_ERRORS * float(fitted) if self.touches(matrix) else 0

    def biases(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """(name, values, how far the copy's may be from them), for those of what was rescaled."""
        outputs = {n: Slopes(f := self._factors(n), torch.zeros_like(f)) for n in self.norms}
        fed = (matrix for matrix in self._readers if _bias_of(matrix.name) in self.pairing.originals)
        outputs |= {m.name: self._between(self._readers[m]) for m in fed if len(m.tensor.shape) == 2}
        for name, factors in outputs.items():
            if (original := self.pairing.originals.get(_bias_of(name))) and original.shape == factors.values.shape:
                right = read_tensor(original).float() * factors.values
                yield _bias_of(name), right, right.abs() * (6 * _HALF_STEP + _STANDARD_ERRORS * factors.errors) + 1e-7

    def tensors(self) -> dict[str, StoredTensor]:
        """If the factors cancel, the source computes the same with these. The faint ones are left out."""
        norms = {name: offset for name, offset in self.norms.items() if name not in self.faint}
        vectors = {n: (self.pairing.changed[n].source + plus) * self._factors(n) - plus for n, plus in norms.items()}
        skipped = {_bias_of(name) for name in self.faint}
        vectors |= {name: right for name, right, _ in self.biases() if name not in skipped}
        found = {name: in_memory(name, "F32", values) for name, values in vectors.items()}
        for matrix in self.pairing.matrices:
            if matrix.name not in found and (matrix in self._readers or self.feeder(matrix)):
                rows = partial(self._cancelling, matrix.name)
                read = turned_rows(rows, matrix.rows) if matrix.module and matrix.module.turned else rows
                found[matrix.name] = computed(matrix.name, matrix.tensor.shape, matrix.tensor.store.path, read)
        return found

    def _cancelling(self, name: str, expert: int, start: int, stop: int) -> Tensor:
        matrix = self._matrices[name, expert]
        columns = self._columns(matrix, exact=True) if self.feeder(matrix) not in self.faint else None
        return _scaled(matrix, self._rows(matrix), columns, start, stop)

    @staticmethod
    def _feeder(matrix: Matrix, links: dict[str, Link]) -> str | None:
        link = links.get(template_of(matrix.name))
        return link.feeder_of(matrix.name) if link else None

    def _row_links(self, uneven: list[Matrix]) -> dict[str, Link]:
        siblings = defaultdict(list)
        for matrix in self.pairing.matrices if uneven else ():
            siblings[matrix.name.rsplit(".", 2)[0], matrix.expert].append(matrix)
        merits: dict[str, Counter[Link]] = defaultdict(Counter)
        for matrix in uneven:
            beside = siblings[matrix.name.rsplit(".", 2)[0], matrix.expert]
            for merit, link in link_rows(matrix, beside, self._row_slopes, self._head):
                merits[template_of(matrix.name)][link] += int(merit)
        return {template: own.most_common(1)[0][0] for template, own in merits.items()}

    def _factors(self, norm: str) -> Tensor:
        return norm_factors(self.pairing.changed[norm], self.norms[norm])

    def _fed_by_rows(self, matrix: Matrix) -> tuple[Matrix, Tensor] | None:
        """What feeds it, and the row that each column reads."""
        link = self.links.get(template_of(matrix.name))
        feeder = self._matrices.get((self.feeder(matrix) or "", matrix.expert))
        index = link.feeding(feeder.rows, matrix.columns, self._head) if link and feeder else None
        return None if feeder is None or index is None else (feeder, index)

    def _rows(self, matrix: Matrix) -> Tensor | None:
        reader = self._readers.get(matrix)
        return self._between(reader).values if reader and self._fed_by_rows(reader) else None

    def _columns(self, matrix: Matrix, exact: bool = False) -> Tensor | None:
        if fed := self._fed_by_rows(matrix):
            return 1 / self._between(matrix).values[fed[1]]
        return self._norm_columns(matrix, exact)

    def _fit_norm_columns(self, matrix: Matrix, exact: bool) -> Tensor | None:
        """Where a norm adds 1 to nearly -1, its rounding hides the factor, and the column's own slope says more."""
        link = self.links.get(template_of(matrix.name))
        norm = self.pairing.changed.get(link.feeder_of(matrix.name)) if link else None
        if link is None or link.offset is None or norm is None or matrix.columns % len(norm.found):
            return None
        repeats = matrix.columns // len(norm.found)
        columns = 1 / norm_factors(norm, link.offset).repeat(repeats)
        found, source = ((each + link.offset).abs().repeat(repeats) for each in (norm.found, norm.source))
        rounding = norm.found.abs().repeat(repeats) * _HALF_STEP + 2.0**-24
        if exact or not (unsure := rounding > 2 * _HALF_STEP * found).any():
            return columns
        fitted = slopes.sampled_columns(matrix).values
        fitted *= (columns / fitted).median()
        most = (source / (found - rounding)).where(found > rounding, torch.inf)
        return fitted.clamp(source / (found + rounding), most).where(unsure, columns)

    def _fit_rows(self, matrix: Matrix) -> Slopes:
        return slopes.of_rows(matrix, partial(_scaled, matrix, None, self._norm_columns(matrix, False)))

    def _fit_between(self, reader: Matrix) -> Slopes:
        """The factor of each row that feeds it. Both matrices show it, and where they disagree one is at fault."""
        fed = self._fed_by_rows(reader)
        assert fed
        feeder, index = fed
        rows, columns = self._row_slopes(feeder), slopes.of_columns(reader, reader.source)
        weights = torch.zeros(feeder.rows).index_add_(0, index, columns.errors**-2)
        logs = torch.zeros(feeder.rows).index_add_(0, index, -columns.values.log() * columns.errors**-2)
        theirs = Slopes((logs / weights).nan_to_num(0).exp(), weights**-0.5)
        is_fed = torch.zeros(feeder.rows, dtype=torch.bool).index_fill_(0, index, True)
        found = _reconciled(rows[is_fed], theirs[is_fed])
        values, errors = torch.ones(feeder.rows), torch.zeros(feeder.rows)
        values[is_fed], errors[is_fed] = found.values, found.errors
        return Slopes(values, errors)


def _reconciled(ours: Slopes, theirs: Slopes) -> Slopes:
    """The surer of each two. Where they clash throughout, that of the side whose factors lie around 1, as AWQ's do."""
    apart = (ours.values / theirs.values).log()
    errors = torch.hypot(ours.errors, theirs.errors)
    if apart.median().abs() > max(0.1, 2 * float(errors.median())):
        return min((ours, theirs), key=lambda each: float((each.values.max() * each.values.min()).log().abs()))
    usual = ours.values.log().median()
    nearer = (ours.values.log() - usual).abs() < (theirs.values.log() - usual).abs()
    both_clear = (ours.errors < _CLEARER * ours.errors.median()) & (theirs.errors < _CLEARER * theirs.errors.median())
    take = nearer.where(both_clear & (apart.abs() > _STANDARD_ERRORS * errors), ours.errors < theirs.errors)
    return Slopes(ours.values.where(take, theirs.values), ours.errors.where(take, theirs.errors))


def _scaled(matrix: Matrix, rows: Tensor | None, columns: Tensor | None, start: int, stop: int) -> Tensor:
    values = matrix.source(start, stop)
    values = values if columns is None else values * columns
    return values if rows is None else values * rows[start:stop, None]


def _bias_of(name: str) -> str:
    return name.removesuffix("weight") + "bias"
