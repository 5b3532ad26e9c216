"""`recipe lint`: unused rules, overlaps, and steps that cannot be reversed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from weightsmith.checkpoint.companions import open_config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import ITEMSIZE, parse_dtype
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.prefixes import align_names
from weightsmith.plan.expansion import Expansion
from weightsmith.plan.model import Options, Route
from weightsmith.plan.planner import make_plan
from weightsmith.plan.survey import reads, unroll, writes
from weightsmith.recipe import schema
from weightsmith.recipe.expressions import FAILURES, parse
from weightsmith.recipe.library import open_recipe
from weightsmith.recipe.loading import Recipe, Rule
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import summary
from weightsmith.support.text import visible

_SHARED = ("recipes/released/", "recipes/layouts/")
_LEVELS = ("error", "warning", "note")


@dataclass(frozen=True)
class Remark:
    level: Literal["error", "warning", "note"]
    kind: Literal["invalid", "overlap", "unused", "irreversible", "unchecked"]
    where: str
    message: str


@dataclass(frozen=True)
class Lint:
    recipe: str
    remarks: tuple[Remark, ...]

    @property
    def exit_code(self) -> int:
        """Notes are about what is usually meant, such as a drop, and do not count."""
        return 1 if any(remark.level != "note" for remark in self.remarks) else 0

    def to_json(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "remarks": [asdict(remark) for remark in self.remarks]}

    def render(self) -> str:
        lines = [f"{visible(r.where)}: {r.level}: {_indented(r.message)} [{r.kind}]" for r in self.remarks]
        counts = [(sum(r.level == level for r in self.remarks), level) for level in _LEVELS]
        total = ", ".join(f"{count} {level}{'s' * (count != 1)}" for count, level in counts)
        return "\n".join([*lines, f"{visible(self.recipe)}: {total}"])


def _indented(message: str) -> str:
    """So that no name in it can start a line."""
    return "\n  | ".join(map(visible, message.split("\n")))


@reporting_os_errors()
def lint_recipe(recipe: str | Path, *, source: str | Path | None = None, config: str | Path | None = None) -> Lint:
    """With a config, rules are unrolled; with a source, they are also tried on its headers."""
    loaded = open_recipe(recipe)
    checkpoint = None if source is None else open_checkpoint(source, config=config, headers_only=True)
    settings = checkpoint.optional_config if checkpoint else None if config is None else open_config(config).config
    rules = [rule for top in loaded.rules for rule in top.walk()]
    remarks = [*_unused_names(loaded, rules), *(remark for rule in rules for remark in _alone(rule))]
    remarks += _unparsable(loaded.spec.let.values(), loaded.document.at("let"))
    applied: set[str] = set()
    try:
        expansion, other_forms = unroll(loaded, settings, checkpoint.tensors if checkpoint else ())
    except InputError as error:
        remarks += _overlaps(_templates(loaded.rules, 0), "read") + _overlaps(_templates(loaded.rules, 1), "written")
        refusals = any(isinstance(rule.spec, schema.Require) for rule in rules)
        if settings is None and (refusals or "--config" in str(error)):
            remarks.append(Remark("note", "unchecked", loaded.name, "give --config or --source to check the rest"))
        elif all(remark.kind != "invalid" for remark in remarks):
            remarks.append(Remark("error", "invalid", loaded.name, str(error)))
    else:
        remarks += _overlaps(reads(expansion), "read") + _overlaps(writes(expansion), "written")
        remarks += _dropped_and_read(expansion)
        applied = {where for _, where in writes(expansion)}
        if settings:
            remarks += _never_reached(rules, expansion, other_forms)
        if checkpoint and all(remark.level != "error" for remark in remarks):
            remarks += _on_checkpoint(loaded, checkpoint, expansion)
    spare = _in_later_forms(rules) - applied
    remarks = [replace(r, level="note") if r.kind == "irreversible" and r.where in spare else r for r in remarks]
    # Bundled pieces and blocks cover many configs. What they do for others is no news about this recipe.
    remarks = [r for r in remarks if r.level == "error" or r.where in applied or not r.where.startswith(_SHARED)]
    ordered = sorted(dict.fromkeys(remarks), key=lambda remark: _LEVELS.index(remark.level))
    return Lint(loaded.name, tuple(ordered))


def _alone(rule: Rule) -> Iterator[Remark]:
    """What one rule shows without any config."""
    spec, where = rule.spec, rule.where
    yield from _unparsable([spec.when, *spec.each.values(), *spec.let.values()], where)
    if spec.when is False or [] in spec.each.values():
        yield Remark("warning", "unused", where, "this rule can never apply")
    if isinstance(spec, schema.Drop) and spec.side == "from" and not spec.restore:
        names = spec.drop if isinstance(spec.drop, str) else summary(spec.drop)
        yield Remark("note", "irreversible", where, f"converting back does not restore {names}")
    if not isinstance(spec, schema.Move):
        return
    ends = [end for side in (spec.source, spec.target) if isinstance(side, dict) for end in side.values()]
    for sizes in (spec.shape or [], *(getattr(end, "shape", end) for end in ends)):
        yield from _unparsable(sizes if isinstance(sizes, list) else [sizes], where)
    for op in (*spec.ops, *(op for end in ends for op in getattr(end, "ops", ()))):
        if isinstance(op, str):
            continue
        if op.trim is not None:
            yield Remark("warning", "irreversible", where, "what `trim` cuts off comes back as zeros")
        if op.scale == 0:
            yield Remark("warning", "irreversible", where, "a scale of 0 cannot be undone")
        if op.cast not in (None, "model"):
            try:
                if ITEMSIZE[parse_dtype(op.cast or "")] < 4:
                    yield Remark("note", "irreversible", where, f"rounding to {op.cast} may lose bits")
            except InputError as error:
                yield Remark("error", "invalid", where, str(error))


def _in_later_forms(rules: list[Rule]) -> set[str]:
    """These apply only to a checkpoint that is stored their way."""
    return {
        inner.where for rule in rules for form in [*rule.forms.values()][1:] for top in form for inner in top.walk()
    }


def _unparsable(expressions: Iterable[Any], where: str) -> Iterator[Remark]:
    """Also finds faults in branches that this config does not take."""
    for text in expressions:
        try:
            if isinstance(text, str):
                parse(text)
        except FAILURES as error:
            yield Remark("error", "invalid", where, f"`{text:.200}`: {error}")


def _unused_names(recipe: Recipe, rules: list[Rule]) -> Iterator[Remark]:
    specs = [recipe.spec, *(rule.piece for rule in rules if rule.piece)]
    words = {word for text in _texts(msgspec.to_builtins(specs)) for word in re.findall(r"\w+", text)}
    for names, where in [(recipe.spec.let, recipe.document.at("let")), *((r.spec.let, r.where) for r in rules)]:
        for name in names:
            if name not in words:
                yield Remark("warning", "unused", where, f"`{name}` is defined but never read")


def _texts(data: Any) -> Iterator[str]:
    """All text in a recipe, but for the names that `let` defines."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _texts(item)
    elif isinstance(data, dict):
        for key, value in data.items():
            yield key
            yield from _texts(list(value.values()) if key == "let" and isinstance(value, dict) else value)


def _templates(rules: Sequence[Rule], side: int, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Names as they are written, with the loops around them, for the rules that always apply."""
    for rule in rules:
        spec = rule.spec
        if spec.when is not True or spec.let:
            continue
        under = spec.under if isinstance(spec.under, str) else (spec.under.source, spec.under.target)[side]
        loops = "".join(f"for {name} in {values}: " for name, values in spec.each.items())
        inner = loops + prefix + (under and under + ".")
        names: Any = ()
        if isinstance(spec, schema.Move):
            names = (side and spec.target) or spec.source
        elif isinstance(spec, schema.Fill) and side:
            names = spec.target
        yield from ((inner + name, rule.where) for name in ([names] if isinstance(names, str) else names))
        yield from _templates(rule.children, side, inner)


def _overlaps(places: Iterable[tuple[str, str]], verb: str) -> list[Remark]:
    first: dict[str, str] = {}
    twice = defaultdict(list)
    for name, where in places:
        if name in first:
            twice[where, first[name]].append(name)
        first.setdefault(name, where)
    return [
        Remark("error", "overlap", where, f"{summary(names)}: also {verb} by {other}")
        for (where, other), names in twice.items()
    ]


def _dropped_and_read(expansion: Expansion) -> Iterator[Remark]:
    for side, places in (("from", dict(reads(expansion))), ("to", dict(writes(expansion)))):
        names = sorted(places)
        for drop in expansion.drops:
            if drop.spec.side == side and (taken := list(filter(drop.matches, drop.pattern.candidates(names)))):
                yield Remark("error", "overlap", drop.where, f"drops {summary(taken)}, which {places[taken[0]]} moves")


def _never_reached(rules: list[Rule], *expansions: Expansion) -> Iterator[Remark]:
    reached = {where for expansion in expansions for _, where in writes(expansion)}
    for rule in rules:
        if isinstance(rule.spec, schema.Move | schema.Fill) and rule.where not in reached:
            yield Remark("note", "unused", rule.where, "this rule does not apply to this config")


def _on_checkpoint(recipe: Recipe, checkpoint: Checkpoint, expansion: Expansion) -> Iterator[Remark]:
    backwards = (
        checkpoint.manifest is not None and checkpoint.manifest.layout == recipe.spec.target != recipe.spec.source
    )
    try:
        make_plan(checkpoint, Route.by(recipe, backwards), Options(source_parallelism=checkpoint.parallelism))
    except InputError as error:
        yield Remark("error", "invalid", recipe.name, str(error))
    if backwards:
        return
    stored = align_names(checkpoint, dict(reads(expansion))).tensors
    used = {where for name, where in reads(expansion) if name in stored}
    for drop in expansion.drops:
        if drop.where not in used and (drop.spec.side == "to" or any(map(drop.matches, stored))):
            used.add(drop.where)
    idle = [drop.where for drop in expansion.drops] + [m.where for m in expansion.mappings if m.optional]
    for where in idle:
        if where not in used:
            yield Remark("note", "unused", where, "this rule matches nothing in this checkpoint")
