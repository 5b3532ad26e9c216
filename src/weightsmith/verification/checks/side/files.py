"""Files that are compared whole: code, data and papers."""

from collections.abc import Iterator

from weightsmith.checkpoint.side_files import Purpose
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.sides import MISSING, Sides, differs, warning
from weightsmith.verification.verdict import Result


def compare_files(sides: Sides) -> Iterator[Result]:
    for purpose in (Purpose.CODE, Purpose.DATA, Purpose.PAPER):
        for name, change in sides.changes(purpose).items():
            if change == MISSING and purpose is Purpose.PAPER:
                yield differs(
                    name, Mistake.SIDE_FILE, f"{change}. No loader reads it: if that is meant, add --allow {name}"
                )
            elif change == MISSING:
                yield differs(name, Mistake.SIDE_FILE, change)
            elif purpose is Purpose.PAPER:
                yield warning(f"{name} {change}; no loader reads it.")
            else:
                yield differs(name, Mistake.SIDE_FILE, f"{change}, and a loader may read it")
