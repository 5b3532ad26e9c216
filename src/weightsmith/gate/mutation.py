"""Plants faults in copies of a correct folder and asks verification about each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from safetensors import safe_open

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.gate.faults.kinds import FAULTS, Plantable
from weightsmith.gate.faults.planting import plant
from weightsmith.gate.faults.specimen import Damage, NotApplicable, Specimen
from weightsmith.gate.results import Mutant
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import NotCovered
from weightsmith.verification.report import Report


@dataclass
class Mutator:
    checkpoint: Checkpoint
    goldens: Sequence[Path | None]
    """Tried in order until one fails the folder. None has `verify` record its own."""
    verify: Callable[..., Report]
    """Called as verify(folder, golden=file)."""
    scratch: Path
    layout: str | None = None

    def every_fault(self, seed: str, progress: Progress, faults: Sequence[Plantable] = FAULTS) -> list[Mutant]:
        """Each fault that the folder can take, once."""
        self.control()
        mutants = []
        for done, fault in enumerate(faults, 1):
            if mutant := self.attempt(fault, seed):
                mutants.append(mutant)
            progress("plant faults", done, len(faults))
        return mutants

    def control(self) -> None:
        """An undamaged copy must pass, or a failure would say nothing about the fault."""
        with TemporaryDirectory(dir=self.scratch) as copy:
            plant(self.checkpoint, Damage(), Path(copy))
            if (verdict := self._verdict(Path(copy)).verdict) != "pass":
                raise InputError(
                    f"with no fault planted, a copy without the manifest gets the verdict `{verdict}`, "
                    "so planted faults would prove nothing. Check this case without --mutate."
                )

    def attempt(self, fault: Plantable, seed: object) -> Mutant | None:
        """None if the folder has no place for this fault, or if planting it changed nothing."""
        specimen = Specimen(self.checkpoint, Random(f"{seed} {fault.description}"), self._prompt_ids, self.layout)
        try:
            damage = fault.damage(specimen)
        except NotApplicable:
            return None
        with TemporaryDirectory(dir=self.scratch) as copy:
            changed = plant(self.checkpoint, damage, Path(copy))
            if not changed:
                return None
            try:
                report = self._verdict(Path(copy))
            except InputError as error:
                return Mutant(fault.kind, fault.description, changed, "refused", explanation=str(error))
        first, logits_error = next(iter(report.findings), None), report.relative_error
        return Mutant(
            fault.kind,
            fault.description,
            changed,
            report.verdict,
            suspect=first.tensor if first else None,
            explanation=first.explanation if first else report.reason,
            confirmed=first is not None and first.confirmed,
            visible_in_logits=None if logits_error is None else not logits_error <= report.tolerance,
        )

    def _verdict(self, folder: Path) -> Report:
        doubt, folder = None, folder / self.checkpoint.weight_files[0].name if self.checkpoint.metadata else folder
        for place, golden in enumerate(self.goldens):
            try:
                report = self.verify(folder, golden=golden)
            except NotCovered:  # As a main model's logits say nothing of its draft.
                if place == 0:
                    raise
                continue
            if report.verdict == "fail":
                return report
            if report.verdict != "pass":
                doubt = report
        return doubt or report

    @cached_property
    def _prompt_ids(self) -> frozenset[int]:
        ids: set[int] = set()
        for golden in filter(None, self.goldens):
            with safe_open(golden, "numpy") as file:
                ids.update(file.get_tensor("input_ids").ravel().tolist() if "input_ids" in file.keys() else ())  # noqa: SIM118
        return frozenset(ids)
