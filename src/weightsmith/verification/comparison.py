"""Sets a folder beside a golden and runs it once. The checks read the outcome, and so does a diagnosis."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.reference import drafts
from weightsmith.reference.loader import Loader, bind
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.programs.program import CannotRun
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import Baseline, baseline_for
from weightsmith.verification.config_keys import SCHEME
from weightsmith.verification.configs import recorded_config, settle_config
from weightsmith.verification.evidence.fingerprints import wrong_experts
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.observation import Observation, Tap, observe
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.report import Finding
from weightsmith.verification.waivers import Waivers

_FUSED = (
    "transformers' `eager` and `sdpa` attention give this model different outputs. The golden's are those of `sdpa`."
)


@dataclass(frozen=True)
class Comparison:
    loader: Loader
    given: Subject
    """The folder as it is."""
    subject: Subject
    """The same under the golden's config, where the two differ and its tensors fit that as well."""
    config_changes: Sequence[Finding]
    baseline: Baseline
    observation: Observation
    waivers: Waivers

    @cached_property
    def wrong(self) -> dict[str, list[int]]:
        """The weights whose fingerprints differ, with the experts concerned, less those that are waived."""
        weights = {weight.name: weight for weight in self.subject.weights}
        left = {n: [e for e in experts if not self.waiver_for(weights[n], e)] for n, experts in self.changed.items()}
        return {name: experts for name, experts in left.items() if experts}

    def waiver_for(self, weight: Weight, expert: int) -> Finding | None:
        """A weight may be named as the folder has it, or as it is published."""
        names = self.subject.stored(weight).name_of(expert), weight.name.replace("{e}", str(expert))
        findings = (Finding(name, Mistake.UNKNOWN, "differs from the source's") for name in names)
        return next(filter(self.waivers.cover, findings), None) if self.waivers.patterns else None

    @cached_property
    def moved(self) -> dict[str, list[int]]:
        """The weights that are stored in the source's form, with the experts whose bits differ from it."""
        expected, found, facts = self.baseline.digests, self.observation.digests, self.baseline.facts
        computed = self._computed_on_the_way() if expected else set()
        return {
            name: (own != expected[name]).nonzero().flatten().tolist()
            for name, own in found.items()
            if facts and name in expected and facts.forms.get(name) == self.observation.forms.get(name)
            if name not in computed
        }

    def _computed_on_the_way(self) -> set[str]:
        """An offset that is added for one layout and taken off for the next does not give the same bits back."""
        subject, manifest = self.subject, self.subject.checkpoint.manifest
        if manifest is None or manifest.recipe is None:
            return set()
        passed = {manifest.source.layout, manifest.recipe_input} & subject.family.layouts.keys() - {subject.layout}
        others = [bind(subject.checkpoint, subject.family, layout, SINGLE).stored for layout in passed]
        return {
            name
            for name, own in subject.binding.stored.items()
            for other in (each.get(name, own) for each in others)
            if own.arithmetic != other.arithmetic
        }

    @cached_property
    def goldens_config(self) -> Config | None:
        facts = self.baseline.facts
        return recorded_config(self.baseline.name, facts, self.given.checkpoint) if facts else None

    @property
    def drafts_withdrawn(self) -> bool:
        theirs = self.goldens_config
        return bool(theirs and drafts.announced(theirs) and not drafts.announced(self.given.checkpoint.config))

    @property
    def dequantized(self) -> bool:
        theirs = self.goldens_config
        return bool(theirs and theirs.values.get(SCHEME) and not self.given.checkpoint.config.values.get(SCHEME))

    @cached_property
    def changed(self) -> dict[str, list[int]]:
        """As `wrong`, but with those that are waived."""
        expected, tolerance = self.baseline.fingerprints, self.baseline.tolerances.weights
        found = [(name, self._as_resolved(name, own)) for name, own in self.observation.fingerprints.items()]
        return {name: experts for name, own in found if (experts := wrong_experts(expected.get(name), own, tolerance))}

    def _as_resolved(self, name: str, own: Tensor) -> Tensor:
        """A vector that is stored with 1 added keeps only float32's steps at 1, however small it is."""
        stored, expected = self.subject.binding.stored.get(name), self.baseline.fingerprints.get(name)
        if not (stored and stored.offset) or expected is None or expected.shape != own.shape or own.shape[-1] != 1:
            return own
        return expected.where((own - expected).abs() <= 2.0**-24 * abs(stored.offset), own)


def compare(
    loader: Loader, given: Subject, golden: Golden, waivers: Waivers, progress: Progress, tap: Tap | None = None
) -> Comparison:
    subject, changes = settle_config(loader, given, golden)
    baseline = baseline_for(golden, subject)
    meant = changes and all(map(waivers.cover, changes))  # Then the golden can speak only for its own config.
    observation = observe(subject if meant else given, subject, baseline, progress, tap)
    if not baseline.facts and subject.family.streamed:
        baseline, observation = _with_the_goldens_attention(subject, baseline, observation, progress)
    if baseline.precision and observation.logit_errors is not None:
        noise = measure_noise(subject, baseline, baseline.precision, observation.logit_errors)
        baseline = replace(baseline, tolerances=replace(baseline.tolerances, noise=noise))
    return _without_normed_state(Comparison(loader, given, subject, changes, baseline, observation, waivers))


def _with_the_goldens_attention(
    subject: Subject, baseline: Baseline, plain: Observation, progress: Progress
) -> tuple[Baseline, Observation]:
    """In a few models transformers' two kinds of attention mask differently, and a golden may come from either."""
    if (error := plain.relative_error or 0) > baseline.tolerances.outputs:
        other = replace(baseline, fused=True, warnings=(*baseline.warnings, _FUSED))
        with suppress(CannotRun):
            fused = observe(subject, subject, other, progress)
            if fused.relative_error is not None and fused.relative_error < error / 10:
                return other, fused
    return baseline, plain


def _without_normed_state(comparison: Comparison) -> Comparison:
    """transformers' last `hidden_states` entry is after the final norm. All else agreeing, it is left out."""
    baseline, observation, blocks = comparison.baseline, comparison.observation, comparison.subject.main.blocks
    tolerance, logits = baseline.tolerances.outputs, baseline.expected.get(blocks[-1].key)
    over = [measure for measure in observation.measures if measure.exceeds(tolerance)]
    last = next((block for block in reversed(blocks) if block.layer is not None and not block.stack), None)
    if baseline.facts or baseline.precision or logits is None or len(over) != 1 or over[0].block is not last:
        return comparison
    state = over[0].errors
    given = logits.values.amax(-1) > -torch.inf
    if state is None or not (state > tolerance)[given if given.shape == state.shape else ...].any():
        return comparison  # It differs only where no logits vouch for it.
    measures = [replace(measure, errors=None) if measure is over[0] else measure for measure in observation.measures]
    warning = f"the golden's hidden.{over[0].block.layer} differs though the logits agree; is it after the final norm?"
    baseline = replace(baseline, warnings=(*baseline.warnings, warning))
    return replace(comparison, baseline=baseline, observation=replace(observation, measures=measures))
