"""Names the likeliest tensor of a diverging stretch when no repair fits and there are no fingerprints."""

from dataclasses import replace

from torch import Tensor

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.folding import spans
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Step, Weight
from weightsmith.verification.candidates import Candidate
from weightsmith.verification.expectations import errors
from weightsmith.verification.faults import Fault, fault_in
from weightsmith.verification.report import Finding

_ADVICE = "a golden from `golden record`, or --source, would name the tensor for certain"


def unexplained(
    loaded: Loaded,
    stretch: list[Step],
    error: float,
    residual: Tensor,
    ranking: list[Candidate],
    cut_short: bool,
) -> Fault:
    """`ranking` holds the repairs that were tried, those that helped most first."""
    weights = [weight for step in stretch for weight in step.weights]
    ranked = [candidate.tensors[0][1][0] for candidate in ranking if len(candidate.tensors) == 1] + weights
    names = list(dict.fromkeys(loaded.stored(weight).name_of(0) for weight in ranked))
    by_position = errors(residual)
    tried = "the search ran out of time" if cut_short else "no known repair fits"
    finding = Finding(names[0], "unknown", f"is the likeliest cause, but {tried}; {_ADVICE}", error=error)
    suspect = ranked[0]
    if clue := _zeros(loaded, weights) or _narrowed(loaded, weights, error):
        suspect, expert, fault, explanation = clue
        finding = Finding(loaded.stored(suspect).name_of(expert), fault, explanation, error=error)
    elif by_position.shape[1] > 1 and by_position[:, 0].max() < by_position.median() / 100:
        # Only queries, keys, RoPE and windows have no effect on the first token.
        suspect = next((weight for weight in ranked if weight.rotary), suspect)
        finding = replace(finding, tensor=loaded.stored(suspect).name_of(0))
        finding = replace(
            finding,
            explanation=f"the first position agrees and later ones do not, which points to queries, keys, or the config's RoPE or window; {_ADVICE}",
        )
        names.insert(0, CONFIG_NAME)
    others = [name for name in dict.fromkeys([*names[:7], CONFIG_NAME]) if name != finding.tensor]
    return fault_in(loaded, (suspect,), replace(finding, alternatives=tuple(others)))


def _zeros(loaded: Loaded, weights: list[Weight]) -> tuple[Weight, int, str, str] | None:
    """Trained matrices have no rows of zeros, except for tokens that were never seen."""
    for weight in weights:
        stored = loaded.reader.stored[weight.name]
        for expert in range(weight.copies):
            blank = [
                start + row
                for start, rows in loaded.reader.slices(weight, expert)
                for row in (~stored.encode(rows).any(1)).nonzero().flatten().tolist()
            ]
            whose = f" (expert {expert})" if weight.experts else ""
            if len(blank) == weight.rows:
                return weight, expert, "zeros", f"is all zeros{whose}"
            padding = weight.rows == loaded.model.vocabulary and len(blank) > 1
            if blank and len(weight.shape) > 1 and not padding:
                return weight, expert, "zeros", f"is zero in row {spans(blank[:256])}{whose}"
    return None


def _narrowed(loaded: Loaded, weights: list[Weight], error: float) -> tuple[Weight, int, str, str] | None:
    for weight in weights if error < 0.2 else ():
        if loaded.stored(weight).float32 and ITEMSIZE[dtype := loaded.dtype(weight)] < 4:
            return weight, 0, "narrowed", f"is {LONG_NAME[dtype]}, and needs float32 to keep its precision"
    return None
