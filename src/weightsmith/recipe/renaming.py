"""Rewrites the tensor names in a tree of rules, by whole dotted segments. The result is ordinary rules."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from weightsmith.recipe.document import Located
from weightsmith.support.errors import InputError

Names = Mapping[str, str]
Prefixes = tuple[str, str]


def renamed(rules: list[Any], sources: Names, targets: Names) -> list[Any]:
    """`rules` with each key of `sources` replaced in the names that they read, and of `targets` in those they write."""
    if not sources and not targets:
        return rules
    return list(_Renamer(sources, targets).rules(rules, ("", "")))


def _replacer(names: Names) -> Callable[[str], str]:
    """One pass, the longest key first, so the order of the keys means nothing. An `{expression}` is left alone."""
    if not names:
        return lambda text: text
    keys = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^.])({keys})\.|\{{[^{{}}]*\}}")

    def replacement(found: re.Match[str]) -> str:
        return found[0] if found[1] is None else names[found[1]] and f"{names[found[1]]}."

    return lambda text: pattern.sub(replacement, text)


class _Renamer:
    """Side 0 is the source's and side 1 the target's. Whatever is malformed is left for the loader to report."""

    def __init__(self, sources: Names, targets: Names) -> None:
        self.replacers = _replacer(sources), _replacer(targets)

    def rules(self, held: Any, prefixes: Prefixes) -> Any:
        if isinstance(held, dict):
            return {form: self.rules(rules, prefixes) for form, rules in held.items()}
        if not isinstance(held, list):
            return held
        return [self._rule(rule, prefixes) if isinstance(rule, Located) else rule for rule in held]

    def _rule(self, rule: Located, prefixes: Prefixes) -> Located:
        made = rule.like(rule)
        made.title = rule.title
        if under := rule.get("under"):
            old = (under.get("from", ""), under.get("to", "")) if isinstance(under, dict) else (under, under)
            source, target = (self._names(old[side], side, prefixes, rule) for side in (0, 1))
            made["under"] = source if source == target else {"from": source, "to": target}
            prefixes = prefixes[0] + (f"{old[0]}." if old[0] else ""), prefixes[1] + (f"{old[1]}." if old[1] else "")
        if "from" in rule and "to" not in rule:  # The two names may now differ.
            kept = list(rule["from"]) if isinstance(rule["from"], dict) else rule["from"]
            made["to"] = kept
        dropped = int(rule.get("side") == "to")
        for key, side in (("from", 0), ("to", 1), ("drop", dropped), ("equals", dropped)):
            if key in made:
                made[key] = self._names(made[key], side, prefixes, rule)
        if "to" not in rule and made.get("to") == made.get("from"):
            made.pop("to", None)
        made.update({key: self.rules(rule[key], prefixes) for key in ("rules", "forms") if key in rule})
        return made

    def _names(self, held: Any, side: int, prefixes: Prefixes, rule: Located) -> Any:
        if isinstance(held, list):
            return [self._names(name, side, prefixes, rule) for name in held]
        if isinstance(held, dict):
            return {self._names(name, side, prefixes, rule): value for name, value in held.items()}
        if not held or not isinstance(held, str):
            return held
        replace, prefix = self.replacers[side], prefixes[side]
        whole, start = replace(f"{prefix}{held}."), replace(prefix)
        if not whole.startswith(start):
            raise InputError(
                f"{rule.where}: {prefix}{held} would become {whole[:-1]}, outside its prefix {start[:-1]}, which "
                "other tensors share. Rename the prefix and the rest apart."
            )
        return whole[len(start) : -1]
