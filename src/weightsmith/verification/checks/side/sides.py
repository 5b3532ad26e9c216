"""The source's side files and the folder's, and the results that come of setting them side by side."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import Purpose
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

MISSING, ADDED, CHANGED = "is missing", "is not in the source", "differs from the source's"

_SHOWN = 100
_LEAD_IN = 30


@dataclass(frozen=True, kw_only=True)
class Sides:
    expected: SideFacts
    expected_config: Mapping[str, Any]
    found: SideFacts
    checkpoint: Checkpoint
    trust_remote_code: bool
    refused: frozenset[str]
    """The folder's files that are already reported as unreadable."""

    def changes(self, purpose: Purpose) -> dict[str, str]:
        """What became of each file of this purpose, unless it is as it was."""
        was, now = self.expected.files or {}, self.found.files or {}
        return {
            name: MISSING if name not in now else ADDED if name not in was else CHANGED
            for name in sorted({*self.expected.named(purpose), *self.found.named(purpose)})
            if was.get(name) != now.get(name) and name not in self.refused
        }


def differs(file: str, mistake: Mistake, explanation: str, key: str | None = None) -> Result:
    return Result(Aspect.SIDE_FILES, Outcome.DIFFERS, Finding(file, mistake, explanation, key=key))


def warning(reason: str) -> Result:
    return Result(Aspect.SIDE_FILES, Outcome.WARNING, reason=reason)


def uncompared(reason: str) -> Result:
    return Result(Aspect.SIDE_FILES, Outcome.UNCOMPARED, reason=reason)


def contrast(found: Any, expected: Any) -> str:
    """Both values as JSON. Long ones are cut to the place where they part."""
    now, was = (json.dumps(value, ensure_ascii=False, sort_keys=True, default=str) for value in (found, expected))
    shared = next((i for i, (a, b) in enumerate(zip(now, was, strict=False)) if a != b), min(len(now), len(was)))
    start = max(shared - _LEAD_IN, 0) if max(len(now), len(was)) > _SHOWN else 0

    def cut(text: str) -> str:
        part = text[start : start + _SHOWN].encode(errors="backslashreplace").decode()
        return "nothing" if text == "null" else "..." * bool(start) + part + "..." * (len(text) > start + _SHOWN)

    return f"{cut(now)}, where the source gives {cut(was)}"
