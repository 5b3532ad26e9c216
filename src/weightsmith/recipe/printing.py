"""A composed recipe as YAML text that loads to the same recipe."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

_WIDTH = 120


def recipe_text(document: Mapping[str, Any]) -> str:
    return "\n".join(_mapping(document, "")) + "\n"


def _mapping(mapping: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        line = indent + _flow({key: value})[1:-1]
        if key == "rules" and value:
            yield f"{indent}rules:"
            yield from _rules(value, indent + "  ")
        elif key == "forms":
            yield f"{indent}forms:"
            for name, rules in value.items():
                yield f"{indent}  {_flow({name: []})[1:-1].removesuffix(' []' if rules else '')}"
                yield from _rules(rules, indent + "    ")
        elif isinstance(value, Mapping) and len(line) > _WIDTH:
            yield f"{indent}{key}:"
            yield from (f"{indent}  {_flow({name: item})[1:-1]}" for name, item in value.items())
        else:
            yield line


def _rules(rules: list[Any], indent: str) -> Iterator[str]:
    for rule in rules:
        if title := getattr(rule, "title", ""):
            yield f"{indent}# {title}"
        line = f"{indent}- {_flow(rule)}"
        if len(line) <= _WIDTH and not (rule.get("rules") or "forms" in rule):
            yield line
        else:
            first, *rest = _mapping(rule, indent + "  ")
            yield from (f"{indent}- {first.lstrip()}", *rest)


def _flow(value: Any) -> str:
    return yaml.safe_dump(_plain(value), default_flow_style=True, sort_keys=False, width=1 << 30).strip()


def _plain(value: Any) -> Any:
    """Fresh dicts and lists, which YAML prints with neither tags nor aliases."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
