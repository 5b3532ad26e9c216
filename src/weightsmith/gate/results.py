"""What `check` found, as plain data."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from weightsmith.verification.report import Report

RESULT_FORMAT = 1

Status = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class Mutant:
    """One planted fault, and what verification made of it."""

    kind: str
    fault: str
    planted_in: tuple[str, ...]
    """The tensors or files that were changed."""
    verdict: str
    """A report's verdict, or `refused` if verification would not take the folder."""
    suspect: str | None = None
    explanation: str | None = None
    confirmed: bool = False
    visible_in_logits: bool | None = None
    """None if the folder could not be run."""

    @property
    def caught(self) -> bool:
        return self.verdict == "fail"

    @property
    def named(self) -> bool:
        """Whether the first suspect is something that was changed."""
        return self.caught and self.suspect in self.planted_in

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "planted_in": list(self.planted_in),
            "caught": self.caught,
            "named": self.named,
        }


@dataclass
class CaseResult:
    name: str
    seconds: float = 0.0
    reports: list[Report] = field(default_factory=list)
    """One for each golden: the case's own, then the one recorded from its source."""
    engine: str | None = None
    """Whose parameters the output was compared with."""
    differences: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the case could not be run to the end."""
    notes: tuple[str, ...] = ()
    mutants: list[Mutant] = field(default_factory=list)
    max_kl: float | None = None
    source: str | None = None
    """None if the case has none, or it was not used."""
    golden: str | None = None

    @property
    def kl(self) -> float | None:
        """How far quantising has moved the predictions, where that was measured."""
        found = (report.quantization.kl for report in self.reports if report.quantization)
        return next((kl for kl in found if kl is not None), None)

    @property
    def exceeds_max_kl(self) -> bool:
        return self.max_kl is not None and self.kl is not None and not self.kl <= self.max_kl

    @property
    def missed(self) -> list[Mutant]:
        return [mutant for mutant in self.mutants if not mutant.caught]

    @property
    def status(self) -> Status:
        verdicts = {report.verdict for report in self.reports}
        if self.differences or self.missed or self.exceeds_max_kl or "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} and self.error is None else "error"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "source": self.source,
            "golden": self.golden,
            "seconds": round(self.seconds, 3),
            "engine": self.engine,
            "differences": list(self.differences),
            "error": self.error,
            "max_kl": self.max_kl,
            "notes": list(self.notes),
            "reports": [report.to_json() for report in self.reports],
            "mutants": [mutant.to_json() for mutant in self.mutants],
        }


@dataclass(frozen=True)
class CheckResult:
    path: str
    cases: tuple[CaseResult, ...]

    @property
    def status(self) -> Status:
        statuses = {case.status for case in self.cases}
        return "fail" if "fail" in statuses else "pass" if statuses == {"pass"} else "error"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "error": 2}[self.status]

    def count(self, status: Status) -> int:
        return sum(case.status == status for case in self.cases)

    def to_json(self) -> dict[str, Any]:
        mutants = [mutant for case in self.cases for mutant in case.mutants]
        return {
            "format": RESULT_FORMAT,
            "path": self.path,
            "status": self.status,
            "planted": len(mutants),
            "caught": sum(mutant.caught for mutant in mutants),
            "cases": [case.to_json() for case in self.cases],
        }
