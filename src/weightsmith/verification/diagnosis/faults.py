"""A fault while it is being worked on, and how faults become the report's findings."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import template_of
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Result

THE_SOURCE = "--source"
FINGERPRINTS = "a golden from `golden record`, or --source,"
_TOLD_APART_BY_THEIR_WORDS = (Mistake.OFFSET, Mistake.SCALE, Mistake.CONFIG)


@dataclass(frozen=True)
class Fault:
    finding: Finding
    weights: tuple[Weight, ...] = ()
    rows: Mapping[str, Rows] = field(default_factory=dict)
    """The right values, by logical weight, where they could be had."""
    cause: Hashable = None
    """Faults with one cause are folded into one finding, whatever their tensors."""
    first: bool = False
    """Whether it goes before all others, as a wrong config does."""
    last: bool = False
    settled_by: str | None = None
    """Set where the cause is a guess: what the user could give for a sure answer, or empty if nothing."""

    def with_finding(self, **changes: Any) -> "Fault":
        return replace(self, finding=replace(self.finding, **changes))

    def position(self, subject: Subject) -> int:
        """The index of the first block that it affects; past the end if none."""
        return min(map(subject.position, self.weights), default=len(subject.blocks))


def fault_in(subject: Subject, weights: tuple[Weight, ...], finding: Finding) -> Fault:
    block = subject.block_of(min(weights, key=subject.position)) if weights else None
    return Fault(replace(finding, layer=block.layer, block=block.name) if block else finding, weights)


def fault_of(subject: Subject, result: Result, finding: Finding) -> Fault:
    """For a difference that a check has named by itself."""
    fault = fault_in(subject, result.weights, finding)
    if finding.fault == Mistake.WRONG_STAGE:
        return replace(fault, cause=(Mistake.WRONG_STAGE, fault.finding.layer))
    if result.aspect in (Aspect.STRUCTURE, Aspect.CONFIG):
        return replace(fault, first=finding.tensor == CONFIG_NAME or finding.fault == Mistake.CONFIG)
    return replace(fault, last=not result.weights)


def _as_told(fault: Fault) -> Finding:
    """A guess is called one in the explanation itself, so that no form of the report can leave it out."""
    if fault.settled_by is None:
        return fault.finding
    advice = fault.settled_by and f"; {fault.settled_by} would settle it"
    return replace(fault.finding, explanation=f"{fault.finding.explanation}. This is a guess{advice}", confirmed=False)


def findings_of(subject: Subject, faults: Iterable[Fault]) -> tuple[Finding, ...]:
    """In the order of the forward pass. What repeats in every layer, or in three, is one finding."""
    groups: dict[Hashable, dict[tuple[str, str], Finding]] = {}
    for fault in sorted(faults, key=lambda f: (not f.first, f.last, 0 if f.first or f.last else f.position(subject))):
        finding = _as_told(fault)
        wording = finding.explanation if finding.fault in _TOLD_APART_BY_THEIR_WORDS else ""
        key = (fault.cause or template_of(finding.tensor), finding.fault, finding.confirmed, fault.settled_by, wording)
        groups.setdefault(key, {}).setdefault((finding.tensor, finding.explanation), finding)
    layers = Counter(map(template_of, subject.checkpoint.tensors))
    manifest, found = subject.checkpoint.manifest, []
    for group in groups.values():
        members = list(group.values())
        names = list(dict.fromkeys(member.tensor for member in members))
        in_both_layers = len(names) == layers[template_of(names[0])] == 2 and members[0].fault != Mistake.EXCHANGED
        if len(names) >= 3 or in_both_layers:
            members = [
                replace(members[0], also=tuple(dict.fromkeys(n for m in members for n in (m.tensor, *m.also)))[1:])
            ]
        for member in members:
            record = manifest and manifest.tensors.get(member.tensor)
            found.append(replace(member, written_by=record.rule) if record else member)
    return tuple(found)
