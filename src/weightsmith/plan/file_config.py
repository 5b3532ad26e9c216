"""A config from a file's own keys: a recipe's `metadata` rules read backwards, then run forwards as a check."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.gguf_format import is_shared_key
from weightsmith.plan.expansion import Expansion, expand, recipe_scope, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.plan.keys import Keyed
from weightsmith.recipe import schema
from weightsmith.recipe.loading import Recipe, Rule
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_FLOAT32_STEP = 2**-22


class FileFacts(Struct, frozen=True):
    """What a recipe's expressions may read of a file, under these names."""

    file_keys: Mapping[str, Any]
    """The model's own keys without their architecture, and the shared ones."""
    file_shapes: Mapping[str, list[int]]
    file_values: Mapping[str, list[float]]
    """Of the tensors that hold settings."""
    config_is_given: bool

    def scope(self, recipe: Recipe, config: Config | None) -> Scope:
        names = {name: getattr(self, name) for name in self.__struct_fields__}
        return root_scope(recipe, config, "F32", backwards=True).child(recipe.name, indices=names)


def derive_config(recipe: Recipe, facts: FileFacts, path: Path) -> tuple[Config, list[str]]:
    """The config, and notes. `path` is the file's, for messages."""
    sources = dict(_config_keys(recipe.rules, recipe.spec.let))
    raw: dict[str, Any] = {"architectures": recipe.spec.architectures[:1]}
    for key, name in sources.items():
        if key in facts.file_keys:
            raw.setdefault(name, facts.file_keys[key])
    raw |= _computed(recipe, facts, Config.of(raw, path))
    notes = []
    for keyed in _expanded(recipe, facts, Config.of(raw, path)).keys:
        if keyed.key not in facts.file_keys and keyed.entry and keyed.spec.absent is not None:
            assumed = keyed.scope.value(keyed.spec.absent, keyed.where)
            if keyed.key in sources:
                raw.setdefault(sources[keyed.key], assumed)
            if not isinstance(keyed.spec.absent, str):  # The others follow from keys that it has.
                notes.append(f"the file has no {keyed.key}, so it is taken as {assumed}, as the engine takes it")
    return Config.of(raw, path), notes


def compare_keys(recipe: Recipe, facts: FileFacts, config: Config) -> tuple[list[str], list[str]]:
    """The keys that the config would not give, and warnings."""
    expansion = _expanded(recipe, facts, config)
    own = [keyed for keyed in expansion.keys if not is_shared_key(keyed.key)]
    differences = [text for keyed in own if (text := _difference(keyed, facts.file_keys))]
    known = {keyed.key for keyed in own}
    unknown = [key for key in facts.file_keys if key not in known and not is_shared_key(key)]
    left = [f"these keys have no place in the config, which may so describe another model: {listing(unknown, 20)}"]
    return differences, expansion.warnings + (left if unknown else [])


def _config_keys(rules: Sequence[Rule], names: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key whose value is one config key, directly or through `let`."""
    for rule in rules:
        spec, inner = rule.spec, {**names, **rule.spec.let, **dict.fromkeys(rule.spec.each)}
        for key, typed in spec.metadata.items() if isinstance(spec, schema.KeyRule) else ():
            value, seen = next(iter(typed.typed.values()), None), set()
            while isinstance(value, str) and value in inner and value not in seen:
                seen.add(value)
                value = inner[value]
            if isinstance(value, str) and value.isidentifier() and value not in seen and not typed.ignore:
                yield key, value
        yield from _config_keys(rule.children, inner)


def _computed(recipe: Recipe, facts: FileFacts, so_far: Config) -> dict[str, Any]:
    """`a.b` is the key b of the object a, and is left out where it is null."""
    scope, where = recipe_scope(recipe, facts.scope(recipe, so_far)), recipe.document.at("config_from_file")
    found: dict[str, Any] = {}
    for name, expression in recipe.spec.config_from_file.items():
        outer, dot, inner = name.partition(".")
        value = scope.value(expression, where)
        if dot and value is not None:
            found.setdefault(outer, {})[inner] = value
        elif not dot and expression is not None:
            found[name] = list(value) if isinstance(value, range) else value
    return found


def _expanded(recipe: Recipe, facts: FileFacts, config: Config) -> Expansion:
    config.values.require_sound()
    return expand(recipe, facts.scope(recipe, config), "F32", prefer(lambda _: ()))


def _difference(keyed: Keyed, file_keys: Mapping[str, Any]) -> str | None:
    if keyed.spec.ignore or (keyed.entry is None and keyed.key not in file_keys):
        return None
    due = keyed.entry and keyed.entry.value
    if keyed.key in file_keys:
        found, state = file_keys[keyed.key], "is"
    elif keyed.spec.absent is None:
        return f"{keyed.key} is missing"
    else:
        found, state = keyed.scope.value(keyed.spec.absent, keyed.where), "is missing, which means"
    return None if _same(found, due) else f"{keyed.key} {state} {found!r:.60}, where the config gives {due!r:.60}"


def _same(found: Any, due: Any) -> bool:
    """One value stands for every layer, and a list may go on for draft layers."""
    if isinstance(due, list):
        items = found[: len(due)] if isinstance(found, list) else [found] * len(due)
        return len(items) == len(due) and all(map(_same, items, due))
    if isinstance(due, float) and isinstance(found, int | float):
        return math.isclose(found, due, rel_tol=_FLOAT32_STEP)
    return bool(found == due)


def unreadable(location: str, error: InputError) -> InputError:
    return InputError(
        f"{location}: its keys do not make a config:",
        *(f"  {line}" for line in error.args),
        "If you have the model's config.json, give it with --config FILE.",
    )
