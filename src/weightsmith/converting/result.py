"""What `convert` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from weightsmith.conversion.api import Converted
from weightsmith.support.errors import InputError

if TYPE_CHECKING:
    from weightsmith.verification.report import Report


@dataclass(frozen=True, kw_only=True)
class Conversion(Converted):
    """What `convert` did or, in a dry run, would do."""

    report: Report | None = None
    """The verification, with `verify=True`."""
    upload: str | None = None
    """The command that publishes the output on the hub. None unless it is of a kind that people publish."""

    @property
    def exit_code(self) -> int:
        return self.report.exit_code if self.report else 0

    def to_json(self) -> dict[str, Any]:
        """The report's fields stand beside the conversion's."""
        own = super().to_json()
        del own["report"]
        if self.report is None:
            return own
        warnings = list(dict.fromkeys(self.warnings + self.report.warnings))
        return {**own, **self.report.to_json(), "source": self.source, "warnings": warnings}


class UnverifiedError(InputError):
    """The output was written, and then could not be judged."""

    conversion: Conversion
