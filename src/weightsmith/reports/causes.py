"""Findings as people read them: one for each cause. JSON keeps one for each kind of tensor."""

from collections.abc import Sequence
from dataclasses import replace

from weightsmith.support.text import listing
from weightsmith.verification.report import Finding


def by_cause(findings: Sequence[Finding]) -> list[Finding]:
    """Joins those that say the same of different tensors, such as "is missing" of each in a lost layer."""
    groups: dict[object, list[Finding]] = {}
    for place, each in enumerate(findings):
        stands_alone = each.key or each.alternatives
        said = (each.fault, each.explanation, each.confirmed, each.repair)
        groups.setdefault(place if stands_alone else said, []).append(each)
    return [_joined(*group) for group in groups.values()]


def _joined(first: Finding, *others: Finding) -> Finding:
    names = dict.fromkeys(name for each in (first, *others) for name in (each.tensor, *each.also))
    rules = dict.fromkeys(each.written_by for each in (first, *others) if each.written_by)
    return replace(first, also=tuple(names)[1:], written_by=listing(list(rules), 3) or None) if others else first
