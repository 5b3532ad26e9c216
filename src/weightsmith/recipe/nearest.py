"""The bundled family that fits an unknown model best, by its tensors' names and then by its config's keys."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET
from weightsmith.recipe.composing import compose
from weightsmith.recipe.files import LAYOUTS
from weightsmith.recipe.parts import FamilyFiles, LayoutFiles, family_paths, read_family, read_layout
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError

_INDEX = re.compile(r"(?<![^.])(\d+|\{[^{}]*\})(?![^.])")
_SCALES = re.compile(r"(_packed|_scale|_scale_inv)$")


def nearest_family(config: Config, names: Collection[str]) -> FamilyFiles | None:
    """None if no family has a name or a key in common with it. No loop is unrolled, so a model's size costs nothing."""
    layout, stored = read_layout(LAYOUTS / DEFAULT_TARGET), _endings(_SCALES.sub("", name) for name in names)
    fits = ((_fit(family, layout, config, stored), family) for family in map(read_family, family_paths()))
    fit, family = max(fits, key=lambda entry: (entry[0], -len(entry[1].paths), entry[1].name == _stem(config)))
    return family if any(fit) else None


def _stem(config: Config) -> str:
    return str(config.raw.get("model_type")).replace("_", "-")


def _fit(family: FamilyFiles, layout: LayoutFiles, config: Config, stored: set[str]) -> tuple[float, float]:
    recipe, _ = compose(family, layout, exceptions=False)
    expected = _expected([recipe], "", Scope(config, {}), stored) if stored else set()
    keys = {key for document in family.documents for key in document.get("defaults", ())}
    return _likeness(expected, stored), _likeness(keys, config.values.readable().keys())


def _likeness(ours: Collection[str], theirs: Collection[str]) -> float:
    return 2 * sum(item in theirs for item in ours) / max(len(ours) + len(theirs), 1)


def _endings(names: Iterable[str]) -> set[str]:
    """Every run of segments that ends a name, without indices: a model under another prefix still shares most."""
    split = {tuple(_INDEX.sub("#", name).split(".")) for name in names}
    return {".".join(segments[start:]) for segments in split for start in range(max(len(segments) - 1, 1))}


def _expected(rules: Iterable[Mapping[str, Any]], prefix: str, outer: Scope, stored: set[str]) -> set[str]:
    """A condition that cannot be told, such as one on a layer's index, counts as true."""
    found: set[str] = set()
    for rule in rules:
        scope = outer.child("", let=rule.get("let"), defaults=rule.get("defaults"))
        with suppress(InputError):
            if not scope.holds(rule.get("when", True), ""):
                continue
        under = rule.get("under", "")
        under = under.get("from", "") if isinstance(under, dict) else under
        inner = f"{prefix}{under}." if under else prefix
        if "rules" in rule:
            found |= _expected(rule["rules"], inner, scope, stored)
        elif "forms" in rule:
            forms = (_expected(form, inner, scope, stored) for form in rule["forms"].values())
            found |= max(forms, key=lambda form: len(form & stored))
        elif sources := rule.get("from"):
            listed = [sources] if isinstance(sources, str) else sources
            found |= _endings(inner + _filled(source, scope) for source in listed)
    return found


def _filled(template: str, scope: Scope) -> str:
    with suppress(InputError):
        return scope.text(template, "")
    return template
