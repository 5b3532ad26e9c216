"""Names what befell a matrix of quantised safetensors. A cause is confirmed if the rule holds once it is undone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.stored import Stored
from weightsmith.support.folding import spans, summary, template_of
from weightsmith.verification.checks.weights import NOT_FINITE
from weightsmith.verification.diagnosis import catalogue, packed_terms
from weightsmith.verification.diagnosis.faults import Fault, fault_in, findings_of
from weightsmith.verification.diagnosis.packed_terms import Undoing
from weightsmith.verification.diagnosis.repair import Repair, Repairer, distance_from
from weightsmith.verification.packed import slopes
from weightsmith.verification.packed.cancelling import HALF_APPLIED
from weightsmith.verification.packed.hearing import Objections
from weightsmith.verification.packed.matrices import Matrix
from weightsmith.verification.packed.measures import Right, measure
from weightsmith.verification.packed.rule import MISGROUPED, UNSMOOTHED, Ruling, loose_objection
from weightsmith.verification.report import Finding
from weightsmith.verification.stored_view import StoredView

_ALIKE, _GLIMPSE, _PROBED_ROWS = 0.7, 256, 128
_MOST_TRIED, _PATIENCE, _FEW_ROWS = 4, 6, 8


def explain_objections(objections: Objections) -> tuple[Finding, ...]:
    """One finding for each tensor and cause."""
    detective = _Inquiry(objections)
    try:
        found = {ruling.matrix: detective.finding(ruling) for ruling in objections.wrong}
    finally:
        catalogue.forget_transposed()
    faults = list(detective.blame_norms(found))
    groups: dict[tuple[str, str], dict[Matrix, Finding]] = defaultdict(dict)
    for matrix, finding in found.items():
        groups[finding.tensor, finding.fault][matrix] = finding
    for members in groups.values():
        (matrix, first), experts = next(iter(members.items())), [each.expert for each in members]
        some = len(matrix.tensor.shape) > 2 and len(experts) < matrix.tensor.shape[0]
        scope = f" (expert{'s' * (len(experts) > 1)} {spans(experts)})" if some else ""
        confirmed = all(each.confirmed for each in members.values())
        faults.append(
            detective.fault(matrix.name, replace(first, explanation=first.explanation + scope, confirmed=confirmed))
        )
    return findings_of(objections.subject, faults)


class _Inquiry:
    def __init__(self, objections: Objections) -> None:
        self.subject, self.wrong, self.rescaling = objections.subject, objections.wrong, objections.rescaling
        self.repairer, self._defied = Repairer(), Counter[str]()

    def fault(self, name: str, finding: Finding) -> Fault:
        return fault_in(self.subject, self._stored[name].parts if name in self._stored else (), finding)

    @cached_property
    def _stored(self) -> dict[str, Stored]:
        binding = self.subject.binding
        own = {name: stored for stored in reversed(list(binding.tensors())) for name in stored.names()}
        return own | {
            each: own[n] for n, assembly in binding.assemblies.items() if n in own for each in assembly.sources
        }

    def finding(self, ruling: Ruling) -> Finding:
        matrix, measures = ruling.matrix, ruling.measures
        if math.isinf(measures.error) and (name := _not_finite(matrix)):
            return Finding(name, Mistake.NAN, NOT_FINITE)
        if math.isinf(measures.error) and not any(matrix.source(*span).any() for span in matrix.spans()):
            return Finding(matrix.name_of(Member.CODES), Mistake.UNKNOWN, "holds values, where the source's is zeros")
        right, likeliest = partial(self.rescaling.right, matrix), None
        start = min([measures.worst_row[1], *([] if loose_objection(measures) else measures.strays.first[:1])])
        probe = start // 32 * 32, min(start // 32 * 32 + _PROBED_ROWS, matrix.rows)
        before = distance_from(matrix.found(*probe), right(*probe))
        for cause in self._causes(ruling, right, probe):
            tried = cause.found(*probe)
            if not distance_from(tried.values() if isinstance(tried, Terms) else tried, right(*probe)) < before:
                continue
            after = replace(ruling, measures=measure(matrix, right, self.rescaling.doubt(matrix), cause.found), hint="")
            sure = not (loose_objection(after.measures) if cause.fitted else after.objection)
            finding = Finding(matrix.name_of(cause.part), cause.mistake, cause.explanation, sure, repair=cause.undo)
            finding = replace(finding, repaired_error=after.measures.error)
            if sure:
                return finding
            likeliest = likeliest or (finding if after.measures.error < min(measures.error / 2, _ALIKE) else None)
        how = "quantised" if matrix.module else "rescaled"
        explanation = f"is not the source's, {how}: {ruling.objection}. Its relative error is {measures.error:.2g}"
        slight = measures.strays.total > matrix.rows / 2 and measures.error < 3 * measures.resolution
        explanation += ". It may be of another step of training, or have been quantised twice" * slight
        mistake = Mistake.SMALL_CHANGE if slight else Mistake.UNKNOWN
        return likeliest or Finding(matrix.name_of(Member.CODES), mistake, explanation)

    def _causes(self, ruling: Ruling, right: Right, probe: tuple[int, int]) -> Iterator[Undoing]:
        matrix, measures = ruling.matrix, ruling.measures
        suspects = measures.loud if loose_objection(measures) else measures.strays
        if ruling.hint == MISGROUPED and measures.error < _ALIKE:
            yield from packed_terms.regrouped(matrix, right)
        if ruling.hint == UNSMOOTHED or (measures.error < _ALIKE and measures.column_scatter > 0):
            yield from self._half_smoothed(matrix, right)
        if measures.error > _ALIKE:
            yield from self._misplaced(matrix)
        if 1 < suspects.total <= _FEW_ROWS:
            yield from _rows_exchanged(matrix, right, suspects.first)
        yield from packed_terms.of_packing(matrix, right, probe)
        if measures.error > _ALIKE / 2:
            yield from self._from_the_catalogue(matrix, right, probe)
        if self.rescaling.links:
            yield from self._half_smoothed(matrix, right)
        yield from packed_terms.regrouped(matrix, right)
        yield from packed_terms.refitted(matrix, right)
        if not self.rescaling.links:
            yield from self._half_smoothed(matrix, right)
        if measures.error == 1 or measures.dead.total:
            where = "is all zeros" if measures.error == 1 else f"has a group of zeros in row {measures.dead.first[0]}"
            yield Undoing(
                Mistake.ZEROS, Member.CODES, where, "with the right values there", partial(_refilled, matrix, right)
            )

    def _misplaced(self, matrix: Matrix) -> Iterator[Undoing]:
        """Its values may lie in another wrong matrix, or it may hold a copy of any."""
        for other in self._held.like(matrix, _glimpse(partial(self.rescaling.right, matrix), matrix)):
            if other.name == matrix.name:
                explanation, mistake = "its experts are out of order", Mistake.EXPERT_ORDER
            else:
                explanation, mistake = f"its values are in {other.name_of(Member.CODES)}", Mistake.EXCHANGED
            yield Undoing(mistake, Member.CODES, explanation, "with them moved back", other.found)
        for other in self._sources.like(matrix, _glimpse(matrix.found, matrix)):
            if not loose_objection(measure(matrix, partial(self.rescaling.right, other), self.rescaling.doubt(other))):
                named = f"expert {other.expert}" if other.name == matrix.name else other.name_of(Member.CODES)
                undo, right = "with the right values in its place", partial(self.rescaling.right, matrix)
                yield Undoing(Mistake.DUPLICATE, Member.CODES, f"holds a copy of {named}", undo, right)

    @cached_property
    def _held(self) -> "_MatrixGlimpses":
        return _MatrixGlimpses([(ruling.matrix, ruling.matrix.found) for ruling in self.wrong])

    @cached_property
    def _sources(self) -> "_MatrixGlimpses":
        shapes = {(ruling.matrix.rows, ruling.matrix.columns) for ruling in self.wrong}
        alike = (m for m in self.rescaling.pairing.matrices if (m.rows, m.columns) in shapes)
        return _MatrixGlimpses([(matrix, matrix.source) for matrix in alike])

    def _from_the_catalogue(self, matrix: Matrix, right: Right, probe: tuple[int, int]) -> Iterator[Undoing]:
        stored, kind, reader = self._stored.get(matrix.name), template_of(matrix.name), self.subject.reader
        shape = stored and (sum(part.rows for part in stored.parts), stored.parts[0].columns)
        if not stored or shape != (matrix.rows, matrix.columns) or self._defied[kind] >= _PATIENCE:
            return
        if self.subject.unreadable.intersection(part.name for part in stored.parts):
            return
        expert = (
            stored.names().index(matrix.name) if stored.per_expert and matrix.name in stored.names() else matrix.expert
        )

        def repaired(repair: Repair) -> Right:
            rows = StoredView(reader.patched(repair.overrides), stored).rows
            return lambda start, stop: rows(expert, start, stop).cpu()

        wanted, repairs = right(*probe), catalogue.of_tensor(self.subject, reader, stored)
        attempts = self.repairer.attempts(repairs, lambda repair: distance_from(repaired(repair)(*probe), wanted))
        near = [each.repair for each in self.repairer.best(attempts, 0.15) if each.distance <= _ALIKE][:_MOST_TRIED]
        self._defied[kind] = 0 if near else self._defied[kind] + 1
        for repair in near:
            self.repairer.remember(repair)
            yield Undoing(repair.mistake, Member.CODES, repair.explanation, repair.undo or "", repaired(repair))

    def _half_smoothed(self, matrix: Matrix, right: Right) -> Iterator[Undoing]:
        """Unless the factors go group by group, which is how wrong scales look."""
        feeder, reader, undo = self.rescaling.feeder(matrix), self.rescaling.reader(matrix), "with the factors undone"
        columns = slopes.of_columns(matrix, right)
        if columns.errors.isfinite().all() and not packed_terms.goes_by_groups(matrix, columns):
            how = (
                f"do not take the inverse of the factors of {feeder}"
                if feeder
                else "were rescaled, and nothing undoes it"
            )
            found = partial(_divided, matrix, torch.ones(matrix.rows), columns.values)
            yield Undoing(Mistake.SMOOTHING, Member.CODES, f"{HALF_APPLIED}: its columns {how}", undo, found, True)
        if reader and (rows := slopes.of_rows(matrix, right)).errors.isfinite().all():
            explanation = (
                f"{HALF_APPLIED}: its rows do not take the inverse of the factors of {reader.name_of(Member.CODES)}"
            )
            found = partial(_divided, matrix, rows.values, torch.ones(matrix.columns))
            yield Undoing(Mistake.SMOOTHING, Member.SCALES, explanation, undo, found, True)

    def blame_norms(self, found: dict[Matrix, Finding]) -> Iterator[Fault]:
        """Where all that read a norm are off in the same way, it is at fault. Their findings are taken out."""
        readers: dict[str, list[Matrix]] = defaultdict(list)
        off = {m for m, own in found.items() if own.fault == Mistake.SMOOTHING and "columns" in own.explanation}
        scaled = {
            m for m, own in found.items() if own.fault == Mistake.SCALE and own.explanation.startswith("its scales")
        }
        off |= scaled if all(map(self.rescaling.feeder, scaled)) else set()  # Or else all scales are off.
        for matrix in self.rescaling.pairing.matrices:
            feeder = self.rescaling.feeder(matrix)
            # Where a norm lost its smoothing in every layer, its readers may have been linked to a similar one.
            in_doubt = matrix in off and (feeder is None or feeder in self.rescaling.norms)
            if norm := (self._norm_before(matrix) if in_doubt else None) or feeder:
                readers[norm].append(matrix)
        for norm, own in readers.items():
            telling = len(own) > 1 or (self.rescaling.links and own[0] not in scaled)
            if telling and off.issuperset(own) and norm in self._stored and len(self._stored[norm].parts[0].shape) == 1:
                first, *_ = [found.pop(matrix) for matrix in own]
                names = summary(matrix.name_of(Member.CODES) for matrix in own)
                explanation = f"{HALF_APPLIED}: it does not undo the factors in the columns of {names}"
                yield self.fault(norm, replace(first, tensor=norm, fault=Mistake.SMOOTHING, explanation=explanation))

    def _norm_before(self, matrix: Matrix) -> str | None:
        """Only if its block has one of that size, and no more."""
        block = self.subject.block_of(self._stored[matrix.name].parts[0]) if matrix.name in self._stored else None
        norms = (
            [w for w in block.weights if w.shape == (matrix.columns,) and w.name.endswith("weight")] if block else []
        )
        return self.subject.stored(norms[0]).name if len(norms) == 1 else None


def _not_finite(matrix: Matrix) -> str | None:
    """None if it is the source's matrix that is all zeros."""
    if all(matrix.found(*span).isfinite().all() for span in matrix.spans()):
        return None
    parts = matrix.module.parts if matrix.module else {}
    others = (tensor for part, tensor in parts.items() if part is not Member.CODES)
    broken = next((tensor.name for tensor in others if not read_tensor(tensor).float().isfinite().all()), None)
    terms = matrix.terms(0, matrix.rows)
    return broken or matrix.name_of(Member.SCALES if terms and terms.codes.isfinite().all() else Member.CODES)


def _rows_exchanged(matrix: Matrix, right: Right, rows: Sequence[int]) -> Iterator[Undoing]:
    found, wanted = (torch.cat([read(row, row + 1) for row in rows]) for read in (matrix.found, right))
    nearest = torch.cdist(wanted, found).argmin(1)

    def put_back(start: int, stop: int) -> Tensor:
        values = matrix.found(start, stop)
        for row, own in zip(rows, found[nearest], strict=True):
            if start <= row < stop:
                values[row - start] = own
        return values

    if len(nearest.unique()) == len(rows) and (nearest != torch.arange(len(rows))).all():
        moved = f"{rows[0]} and {rows[1]} are swapped" if len(rows) == 2 else f"{spans(rows)} are out of order"
        yield Undoing(Mistake.EXCHANGED, Member.CODES, f"its rows {moved}", "with them put back", put_back)


def _refilled(matrix: Matrix, right: Right, start: int, stop: int) -> Tensor:
    values = matrix.found(start, stop)
    return values.where(values != 0, right(start, stop))


def _divided(matrix: Matrix, rows: Tensor, columns: Tensor, start: int, stop: int) -> Tensor:
    return matrix.found(start, stop) / columns / rows[start:stop, None]


class _MatrixGlimpses:
    def __init__(self, entries: Sequence[tuple[Matrix, Right]]) -> None:
        self.matrices: dict[tuple[int, int], list[Matrix]] = defaultdict(list)
        values = defaultdict(list)
        for matrix, read in entries:
            self.matrices[matrix.rows, matrix.columns].append(matrix)
            values[matrix.rows, matrix.columns].append(_glimpse(read, matrix))
        self.values = {shape: torch.stack(own) for shape, own in values.items()}

    def like(self, matrix: Matrix, wanted: Tensor) -> list[Matrix]:
        shape = matrix.rows, matrix.columns
        distances = (self.values[shape] - wanted).norm(dim=1)
        near = (
            self.matrices[shape][at] for at in distances.argsort()[:_MOST_TRIED].tolist() if distances[at] <= _ALIKE
        )
        return [other for other in near if other is not matrix]


def _glimpse(read: Right, matrix: Matrix) -> Tensor:
    """Of length 1, as a row may have been rescaled."""
    values = read(0, min(matrix.rows, -(_GLIMPSE // -matrix.columns))).flatten()[:_GLIMPSE]
    return torch.nn.functional.normalize(values, dim=0).nan_to_num(0, 0, 0)
