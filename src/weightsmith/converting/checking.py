"""The verification that follows a conversion. It imports torch, so it is loaded only when asked for."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.converting.goldens import against_both, require_usable
from weightsmith.reference.devices import pick_device
from weightsmith.reports.files import report_writer
from weightsmith.reports.page import render_html
from weightsmith.support.errors import InputError
from weightsmith.verification.report import Report


@dataclass
class OutputCheck:
    verify: Callable[..., Report]
    """Called as verify(folder, golden=file)."""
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
        return against_both(self.verify, folder, self.golden) if self.golden else self.verify(folder)


def prepare_check(
    verify: Callable[..., Report], golden: Path | None, html: str | Path | None, device: str, weights_only: bool
) -> OutputCheck:
    """Refuses what it can before the conversion, which may take hours."""
    pick_device(device)
    if golden:
        require_usable(golden, weights_only)
    return OutputCheck(verify, golden, report_writer(html))


def _renamed(report: Report, out: str) -> Report:
    return replace(report, folder=out, warnings=tuple(text.replace(report.folder, out) for text in report.warnings))
