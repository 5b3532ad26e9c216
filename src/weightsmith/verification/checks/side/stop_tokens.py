"""The stop tokens in the config, at any depth."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.side_files import GENERATION_NAME
from weightsmith.checkpoint.tokens import ids_in
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.sides import Sides, differs
from weightsmith.verification.evidence.side_files.loading import NotLoaded, using_transformers
from weightsmith.verification.verdict import Result

_KEY = "eos_token_id"


def compare_stop_tokens(sides: Sides) -> Iterator[Result]:
    configs = sides.expected_config, sides.checkpoint.config.raw
    expected, found = (dict(_stated(config)) for config in configs)
    # Saving writes out a class's defaults. They count as no change only where generation does not read the config.
    if expected.keys() != found.keys() and GENERATION_NAME in sides.checkpoint.side_files:
        with suppress(NotLoaded):
            expected, found = (dict(_stated(_with_defaults(config))) for config in configs)
    for key in sorted({*expected, *found}):
        was, now = ids_in(expected.get(key)), ids_in(found.get(key))
        # A list may gain ids that the generation config already had.
        gained = set(was) <= set(now) <= {*was, *sides.expected.stop_ids.get(GENERATION_NAME, ())}
        if not gained:
            yield other_stop_tokens(CONFIG_NAME, key, was, now)


def same_stop_tokens(sides: Sides) -> bool:
    was, now = ({each for ids in facts.stop_ids.values() for each in ids} for facts in (sides.expected, sides.found))
    return was == now


def other_stop_tokens(file: str, key: str, was: list[int], now: list[int]) -> Result:
    where = "" if key == _KEY else f" in {key}"
    return differs(file, Mistake.STOP_TOKENS, f"gives the stop tokens {now}{where}, where the source gives {was}", key)


def _stated(config: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key == _KEY:
            yield section + key, value
        elif isinstance(value, dict):
            yield from _stated(value, f"{section}{key}.")


def _with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    with using_transformers() as transformers:
        return dict(transformers.CONFIG_MAPPING[config["model_type"]].from_dict(deepcopy(dict(config))).to_dict())
