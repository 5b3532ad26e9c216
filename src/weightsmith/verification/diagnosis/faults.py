"""A fault while it is being worked on, and how faults become the report's findings."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Weight
from weightsmith.reference.reader import Rows
from weightsmith.reference.structure import Problem
from weightsmith.verification.report import Finding


@dataclass
class Fault:
    finding: Finding
    position: int
    """The index of the first step that it affects; -1 comes before all."""
    weights: tuple[Weight, ...] = ()
    rows: dict[str, Rows] = field(default_factory=dict)
    """The right values, by logical weight, where they could be had."""
    kind: str = ""
    """Faults of one kind are folded into one finding, whatever their tensors."""


def role(name: str) -> str:
    """A name without its layer and expert numbers."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "{e}", name)


def fault_in(loaded: Loaded, weights: tuple[Weight, ...], finding: Finding) -> Fault:
    position = min((loaded.position(weight) for weight in weights), default=len(loaded.steps))
    if position < len(loaded.steps):
        finding = replace(finding, layer=loaded.steps[position].layer, block=loaded.steps[position].block)
    return Fault(finding, position, weights)


def from_problem(loaded: Loaded, problem: Problem) -> Fault:
    others = (problem.other,) if problem.other else ()
    finding = Finding(problem.tensor, problem.fault, problem.explanation, repair=problem.repair, alternatives=others)
    return Fault(finding, -1) if problem.tensor == CONFIG_NAME else fault_in(loaded, problem.weights, finding)


def findings_of(loaded: Loaded, faults: Iterable[Fault]) -> tuple[Finding, ...]:
    """In the order of the forward pass. What repeats in every layer, or in three, is one finding."""
    groups: dict[tuple[object, ...], dict[tuple[str, str], Finding]] = {}
    for fault in sorted(faults, key=lambda fault: fault.position):
        finding = fault.finding
        wording = finding.explanation if finding.fault in ("offset", "scale", "config") else ""
        key = (fault.kind or role(finding.tensor), finding.fault, finding.confirmed, wording)
        groups.setdefault(key, {}).setdefault((finding.tensor, finding.explanation), finding)
    layers = Counter(role(name) for name in loaded.checkpoint.tensors)
    manifest, found = loaded.checkpoint.manifest, []
    for group in groups.values():
        members = list(group.values())
        names = list(dict.fromkeys(member.tensor for member in members))
        if len(names) >= 3 or (len(names) == layers[role(names[0])] == 2 and members[0].fault != "exchanged"):
            members = [replace(members[0], also=tuple(names[1:]))]
        for member in members:
            record = manifest and manifest.tensors.get(member.tensor)
            found.append(replace(member, written_by=record.rule) if record else member)
    return tuple(found)
