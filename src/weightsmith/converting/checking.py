"""The verification that follows a conversion. torch is imported late, so that a mistyped path is refused at once."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from weightsmith.reports.files import report_writer
from weightsmith.reports.page import render_html
from weightsmith.support.errors import InputError
from weightsmith.verification.report import Report


@dataclass
class OutputCheck:
    options: Mapping[str, Any]
    """For `verify`."""
    golden: Path | None
    write_html: Callable[[Callable[[], str]], None]
    _early: Report | None = None

    def approves(self, folder: Path, out: str | Path | None) -> bool:
        """Judges the new output while the old one is still in OUT."""
        try:
            self._early = self._judge(folder)
        except InputError as error:
            left = f"{out} is unchanged. The new output is left in {folder}, where --resume finds it."
            raise InputError(*error.args, left) from None
        return self._early.exit_code == 0

    def report_on(self, out: Path) -> Report:
        report = _renamed(self._early, os.path.realpath(out)) if self._early else self._judge(out)
        self.write_html(lambda: render_html(report))
        return report

    def _judge(self, folder: Path) -> Report:
        from weightsmith.converting.goldens import against_both
        from weightsmith.judging import verify

        judge: Callable[..., Report] = partial(verify, **self.options)
        return against_both(judge, folder, self.golden) if self.golden else judge(folder)


def prepare_check(golden: Path | None, html: str | Path | None, **options: Any) -> OutputCheck:
    """Refuses what it can before the conversion, which may take hours."""
    if options["device"] not in ("auto", "cpu"):
        from weightsmith.reference.devices import pick_device

        pick_device(options["device"])
    if golden:
        from weightsmith.converting.goldens import require_usable

        require_usable(golden, options["weights_only"])
    return OutputCheck(options, golden, report_writer(html))


def _renamed(report: Report, out: str) -> Report:
    return replace(report, folder=out, warnings=tuple(text.replace(report.folder, out) for text in report.warnings))
