"""Advice on misnamed tensors, which is right or absent: following wrong advice would mix weights up for good."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.renames import changed_prefix
from weightsmith.reference.structure import NOT_IN_LAYOUT
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import template_of
from weightsmith.support.progress import Progress
from weightsmith.verification.checks.outputs import check_outputs
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.confirmation import is_reached
from weightsmith.verification.diagnosis.faults import FINGERPRINTS, Fault, fault_in
from weightsmith.verification.diagnosis.pairing import Pairing, Pairs
from weightsmith.verification.observation import observe
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Outcome

_Prefixes = tuple[str, str]
"""As it is in the folder, and as it should be."""


def settle_names(comparison: Comparison, faults: Sequence[Fault], progress: Progress) -> tuple[Comparison, list[Fault]]:
    """The comparison with each tensor under the name found for it, and the faults with those of names told anew."""
    named = {(fault.finding.fault, fault.finding.tensor) for fault in faults}
    problems = [problem for problem in comparison.subject.problems if (problem.mistake, problem.tensor) in named]
    opened = {p.other: p.tensor for p in problems if p.mistake is Mistake.MISNAMED and p.other}
    missing, strays = ([p.tensor for p in problems if p.mistake is kind] for kind in (Mistake.MISSING, Mistake.EXTRA))
    if not opened and not (missing and strays):
        return comparison, list(faults)
    names = _NameSettler(comparison, opened, [*opened, *missing], [*opened.values(), *strays], progress)
    if comparison.baseline.fingerprints:
        names.prove_by_fingerprints()
    else:
        names.prove_by_outputs()
    told = list(names.faults())
    done = {*opened.values(), *names.pairs, *names.pairs.values()}
    of_names = (Mistake.MISNAMED, Mistake.MISSING, Mistake.EXTRA)
    return names.comparison, [
        *told,
        *(f for f in faults if not (f.finding.fault in of_names and f.finding.tensor in done)),
    ]


class _NameSettler:
    def __init__(
        self, comparison: Comparison, opened: Pairs, missing: Sequence[str], strays: Sequence[str], progress: Progress
    ) -> None:
        self.comparison, self.subject, self.progress = comparison, comparison.subject, progress
        self.pairing, self.missing, self.strays = Pairing(comparison), missing, dict.fromkeys(strays)
        self.opened = opened
        """The guesses with which the folder was run."""
        self.pairs = dict(opened)
        self.proved: set[str] = set()

    def prove_by_fingerprints(self) -> None:
        proved = {name: stray for name, stray in self.pairs.items() if self.pairing.proves(name, stray)}
        taken = set(proved.values())
        spare = [stray for stray in self.strays if stray not in taken]
        proved |= self.pairing.by_values((name for name in self.missing if name not in proved), spare)
        taken, self.proved = set(proved.values()), set(proved)
        self.pairs = {name: stray for name, stray in self.pairs.items() if stray not in taken} | proved
        self._withdraw_lone_guesses()
        self._run_again()
        self._extend_prefixes()

    def prove_by_outputs(self) -> None:
        self._run_again()
        if any(result.outcome is Outcome.AGREES for result in check_outputs(self.comparison)):
            self.proved = {name for name in self.pairs if self._was_run(name)}
        self._withdraw_lone_guesses()
        self._extend_prefixes()

    def faults(self) -> Iterator[Fault]:
        shared = self._by_prefix()
        for prefixes, names in shared.items():
            yield self._renamed(names, f": {_advice(*prefixes)}")
        told, taken = {name for names in shared.values() for name in names}, set(self.pairs.values())
        yield from (self._renamed([name], "") for name in self.pairs if name not in told)
        for name, stray in self.opened.items():
            if name not in self.pairs:
                yield fault_in(self.subject, self._weights([name]), Finding(name, Mistake.MISSING, "is missing"))
            if stray not in taken:
                yield Fault(Finding(stray, Mistake.EXTRA, NOT_IN_LAYOUT))

    def _by_prefix(self) -> dict[_Prefixes, list[str]]:
        groups: dict[_Prefixes | None, list[str]] = defaultdict(list)
        for name, stray in self.pairs.items():
            groups[changed_prefix(stray, name)].append(name)
        return {prefixes: names for prefixes, names in groups.items() if prefixes and len(names) > 1}

    def _withdraw_lone_guesses(self) -> None:
        """A prefix that many names share is worth telling unproved. A likeness of two names is not."""
        kept = self.proved.union(*self._by_prefix().values())
        self.pairs = {name: stray for name, stray in self.pairs.items() if name in kept}

    def _extend_prefixes(self) -> None:
        """To the tensors that their shapes left unpaired, such as experts that ranks share out."""
        taken = set(self.pairs.values())
        for old, new in self._by_prefix():
            for name in (name for name in self.missing if name not in self.pairs and name.startswith(new)):
                if (stray := old + name.removeprefix(new)) in self.strays and stray not in taken:
                    self.pairs[name] = stray
                    taken.add(stray)

    def _run_again(self) -> None:
        """Unless the folder was opened with just these pairs."""
        changed = {name: stray for name, stray in self.pairs.items() if self.opened.get(name) != stray}
        withdrawn = [name for name in self.opened if name not in self.pairs and name in self.pairing.places]
        if not changed and not withdrawn:
            return
        reader = self.pairing.reader(changed)
        problems = [p for p in self.subject.problems if not (p.mistake is Mistake.MISSING and p.tensor in changed)]
        problems += [Problem(name, Mistake.MISSING, "", self._weights([name]), True) for name in withdrawn]
        subject = replace(self.subject, reader=reader, problems=problems)
        observation = observe(subject, subject, self.comparison.baseline, self.progress)
        self.comparison = replace(self.comparison, given=subject, subject=subject, observation=observation)

    def _was_run(self, name: str) -> bool:
        if name not in self.pairing.places:
            return False
        stored, expert = self.pairing.places[name]
        return is_reached(self.comparison, stored.parts[0], expert if stored.per_expert else None)

    def _weights(self, names: Collection[str]) -> tuple[Weight, ...]:
        places = self.pairing.places
        return tuple(dict.fromkeys(part for name in names if name in places for part in places[name][0].parts))

    def _renamed(self, names: Sequence[str], advice: str) -> Fault:
        first, *others = (self.pairs[name] for name in names)
        # An engine's buffers have no values to prove them by.
        proofs = [name in self.proved for name in names if name in self.pairing.places]
        repair = "under those names" if others else "under that name"
        explanation, confirmed = f"should be named {names[0]}{advice}", any(proofs) and all(proofs)
        finding = Finding(first, Mistake.MISNAMED, explanation, confirmed, repair=repair, also=tuple(others))
        fault = fault_in(self.subject, self._weights(names), finding)
        settled_by = "" if self.comparison.baseline.fingerprints else FINGERPRINTS
        return replace(fault, cause=advice or template_of(names[0]), settled_by=None if any(proofs) else settled_by)


def _advice(old: str, new: str) -> str:
    if old and new:
        return f"the prefix `{old}` stands where `{new}` belongs"
    return f"the prefix `{old}` does not belong" if old else f"the prefix `{new}` is missing"
