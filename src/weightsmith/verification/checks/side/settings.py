"""Files of settings, key by key."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.sides import CHANGED, Sides, contrast, differs
from weightsmith.verification.verdict import Result

_INERT = ("transformers_version", "__version__", "_from_model_config", "_commit_hash", "use_cache")
"""Notes on what wrote the file, and a switch for speed that trainers leave off."""


def compare_stated(sides: Sides, name: str, change: str) -> Iterator[Result]:
    """For a file whose reader, and so whose defaults, we do not have."""
    was, now = (json.loads(facts.settings.get(name, "null")) for facts in (sides.expected, sides.found))
    if change != CHANGED:
        yield differs(name, Mistake.SIDE_FILE, change)
    elif isinstance(was, dict) and isinstance(now, dict):
        yield from key_findings(name, was, now)
    elif was != now:
        yield differs(name, Mistake.SETTINGS, f"gives {contrast(now, was)}")


def key_findings(file: str, was: Mapping[str, Any], now: Mapping[str, Any], section: str = "") -> Iterator[Result]:
    for key, wanted, value in unequal_keys(was, now, section):
        mistake = Mistake.STOP_TOKENS if key in ("eos_token_id", "stop_strings") else Mistake.SETTINGS
        yield differs(file, mistake, f"gives {key} as {contrast(value, wanted)}", key)


def unequal_keys(was: Mapping[str, Any], now: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each with the source's value and the folder's. Null counts as absent."""
    for key in sorted({*was, *now}.difference(_INERT)):
        wanted, value = was.get(key), now.get(key)
        if isinstance(wanted, dict) and isinstance(value, dict):
            yield from unequal_keys(wanted, value, f"{section}{key}.")
        elif wanted != value and json.dumps(wanted, default=str) != json.dumps(value, default=str):  # NaN is itself.
            yield section + key, wanted, value
