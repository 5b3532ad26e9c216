"""Names the right tensor where one weight is put together from several in the file."""

from collections.abc import Iterator
from functools import partial

import torch

from weightsmith.reference.assembly import JoinedStore
from weightsmith.reference.reader import ROW_BLOCK, Rows
from weightsmith.reference.spreading import Spread
from weightsmith.reference.weight import Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.evidence.fingerprints import block_rows, mismatch

_HEIGHT = 8 * ROW_BLOCK


def in_its_piece(comparison: Comparison, fault: Fault) -> Fault:
    """The pieces that the evidence cannot tell apart are listed as alternatives."""
    subject, name = comparison.subject, fault.finding.tensor
    assembly, whole = subject.binding.assemblies.get(name), subject.reader.storage.ranks[0].get(name)
    if assembly is None or whole is None or not assembly.sources:
        return fault
    found: list[str] = []
    for weight in fault.weights:
        stored = subject.stored(weight)
        if isinstance(whole.store, JoinedStore) and stored.order is None and not (stored.arrange or weight.experts):
            first = stored.first_row(weight)
            for start, stop in _wrong_rows(comparison, fault, weight):
                found += whole.store.holding(first + start, first + stop)
        elif isinstance(assembly.make, Spread) and weight.name in fault.rows:
            found += _wrong_pieces(assembly.make, partial(subject.reader.rows, weight), fault.rows[weight.name])
    named, *others = dict.fromkeys(found or assembly.sources)
    if found and fault.rows:  # The right values show each wrong row, so all of these are wrong.
        return fault.with_finding(tensor=named, also=(*others, *fault.finding.also))
    return fault.with_finding(tensor=named, alternatives=(*others, *fault.finding.alternatives))


def _wrong_pieces(spread: Spread, held: Rows, right: Rows) -> Iterator[str]:
    for expert in range(spread.weight.copies):
        ours, theirs = (spread.pieces(rows(expert, 0, spread.weight.rows)) for rows in (held, right))
        yield from (name for name, values in ours.items() if not values.equal(theirs[name]))


def _wrong_rows(comparison: Comparison, fault: Fault, weight: Weight) -> Iterator[tuple[int, int]]:
    if right := fault.rows.get(weight.name):
        for start in range(0, weight.rows, _HEIGHT):
            span = 0, start, min(start + _HEIGHT, weight.rows)
            differs = (right(*span) != comparison.subject.reader.rows(weight, *span)).any(1)
            yield from ((start + row, start + row + 1) for row in differs.nonzero().flatten().tolist())
    elif weight.name in comparison.wrong:
        prints = comparison.baseline.fingerprints[weight.name], comparison.observation.fingerprints[weight.name]
        wrong, height = mismatch(*prints)[0] > comparison.baseline.tolerances.weights, block_rows(weight)
        yield from ((block * height, (block + 1) * height) for block in torch.where(wrong)[0].tolist())
