"""Whether a copy's rescaling leaves the model's function as it was. The rule takes each matrix alone."""

from collections.abc import Iterator

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.model import Block
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.subject import Subject
from weightsmith.support.folding import summary
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.checks.weights import NOT_FINITE
from weightsmith.verification.observation import observe
from weightsmith.verification.packed.rescaling import Rescaling
from weightsmith.verification.report import Finding

HALF_APPLIED = "smoothing was half applied"


def of_norms(rescaling: Rescaling) -> Iterator[Finding]:
    """Smoothing's factors are positive. Where a norm shows none, the matrices were judged as if it were unchanged."""
    for name, offset in rescaling.norms.items():
        norm = rescaling.pairing.changed[name]
        found, source = norm.found + offset, norm.source + offset
        if not found.isfinite().all():
            yield Finding(name, Mistake.NAN, NOT_FINITE)
        elif places := ((found.sign() != source.sign()) & (found != 0)).nonzero().flatten().tolist():
            explanation = f"no smoothing explains its value at index {places[0]}, whose sign is not the source's"
            yield Finding(
                name, Mistake.UNKNOWN, explanation + f". So it is for {len(places)} values" * (len(places) > 1)
            )


def of_biases(copy: Subject, rescaling: Rescaling) -> Iterator[Finding]:
    for name, right, room in rescaling.biases():
        if not ((read_tensor(copy.checkpoint.tensors[name]).float() - right).abs() <= room).all():
            yield Finding(name, Mistake.SMOOTHING, f"{HALF_APPLIED}: it was not rescaled as its module's weight was")


def of_outputs(rescaled: Subject, rescaling: Rescaling, baseline: Baseline, progress: Progress) -> Iterator[Finding]:
    """`rescaled` is the source with every factor that was found, and no rounding."""
    measures = observe(rescaled, rescaled, baseline, progress).measures
    if measure := next((each for each in measures if each.exceeds(baseline.tolerances.outputs)), None):
        yield _blamed(rescaled, rescaling, measure.block, measure.worst)


def _blamed(subject: Subject, rescaling: Rescaling, block: Block, error: float | None) -> Finding:
    """What was rescaled first, in the block that diverges or before it."""
    feeders = {*rescaling.norms, *(m.name for m in rescaling.pairing.matrices if rescaling.reader(m))}
    own, everywhere = (
        [name for each in blocks for w in each.weights for name in subject.stored(w).names() if name in feeders]
        for blocks in ([block], subject.blocks)
    )
    first, *others = dict.fromkeys(own or everywhere or sorted(feeders))
    readers = summary(matrix.name for matrix in rescaling.pairing.matrices if rescaling.feeder(matrix) == first)
    explanation = (
        f"{HALF_APPLIED}: it was rescaled, and {readers} took the inverse, but the model's output changes even without "
        "rounding. They do not read it, or something else does too"
    )
    return Finding(
        first, Mistake.SMOOTHING, explanation, layer=block.layer, block=block.name, error=error, alternatives=(*others,)
    )
