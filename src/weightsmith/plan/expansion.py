"""Unrolls a recipe for one config: loops, conditions, includes and the choice between forms."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.plan.binding import Binder, Geometries
from weightsmith.plan.mapping import Filled, Mapping
from weightsmith.plan.ops import holds_constant
from weightsmith.recipe import schema
from weightsmith.recipe.limits import MAX_TENSORS
from weightsmith.recipe.loading import Recipe, Rule
from weightsmith.recipe.patterns import NamePattern, compile_pattern
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError


class Dropping(Struct, frozen=True):
    where: str
    pattern: NamePattern
    spec: schema.Drop
    scope: Scope
    equals: str | None

    def matches(self, name: str) -> bool:
        indices = self.pattern.match(name)
        if indices is None or self.spec.where is None:
            return indices is not None
        return self.scope.child(self.where, indices=indices).holds(self.spec.where, self.where)


@dataclass
class Expansion:
    """Everything that a recipe says about one config."""

    mappings: list[Mapping] = field(default_factory=list)
    fills: list[Filled] = field(default_factory=list)
    drops: list[Dropping] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    forms: list[tuple[str, str]] = field(default_factory=list)
    """(the first tensor that a form writes, the form's name)."""

    def extend(self, other: "Expansion") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


Candidates = Iterator[tuple[str, Expansion]]
ChooseForm = Callable[[str, Candidates], tuple[str, Expansion]]
"""Picks among a `forms` rule's expansions, which are made as it asks for them. Given the first target's name."""


def root_scope(config: Config | None, model_dtype: str, ranks: int = 1, quantization: str = "") -> Scope:
    return Scope(config, {"ranks": ranks, "quantization": quantization, "model_dtype": LONG_NAME[model_dtype]})


def recipe_scope(recipe: Recipe, root: Scope) -> Scope:
    return root.child(recipe.document.at("let"), let=recipe.spec.let, defaults=recipe.spec.defaults)


def expand(recipe: Recipe, root: Scope, model_dtype: str, choose: ChooseForm) -> Expansion:
    """Raises InputError for a faulty recipe, and for a config that one of its `require` rules refuses."""
    found = Expansion()
    try:
        _Expander(model_dtype, choose).rules(recipe.rules, recipe_scope(recipe, root), ("", ""), 1, found)
    except InputError:
        if not found.refusals:  # A refusal is the cause, and a later error only its effect.
            raise
    if found.refusals:
        raise InputError("\n".join(dict.fromkeys(found.refusals)))
    return found


class _Expander:
    """`repeats` is how often the enclosing loops run a rule; it lets a huge plan be refused before it is made."""

    def __init__(self, model_dtype: str, choose: ChooseForm) -> None:
        self.model_dtype, self.choose = model_dtype, choose
        self.geometries = Geometries()
        self.tensors = 0

    def rules(
        self, rules: Sequence[Rule], scope: Scope, prefixes: tuple[str, str], repeats: int, found: Expansion
    ) -> None:
        for rule in rules:
            spec, where = rule.spec, rule.where
            if not spec.each:
                self._instance(rule, scope.child(where, let=spec.let) if spec.let else scope, prefixes, repeats, found)
                continue
            ranges = [scope.sequence(listed, where) for listed in spec.each.values()]
            inner_repeats = repeats * math.prod(map(len, ranges))
            _check_count(inner_repeats * ((rule.size + 1) // 2), where)  # About half of all rules are moves that apply.
            for values in itertools.product(*ranges):
                inner = scope.child(where, indices=dict(zip(spec.each, values, strict=True)), let=spec.let)
                self._instance(rule, inner, prefixes, inner_repeats, found)

    def _instance(self, rule: Rule, scope: Scope, prefixes: tuple[str, str], repeats: int, found: Expansion) -> None:
        spec, where = rule.spec, rule.where
        if spec.when is not True and not scope.holds(spec.when, where):
            return
        if under := spec.under:
            source, target = (under, under) if isinstance(under, str) else (under.source, under.target)
            prefixes = (
                prefixes[0] + (source and scope.text(source, where) + "."),
                prefixes[1] + (target and scope.text(target, where) + "."),
            )
        binder = Binder(scope, where, prefixes, self.model_dtype)
        if isinstance(spec, schema.Move):
            if spec.stack or spec.unstack:
                count = max(
                    binder.count(index) * (1 if isinstance(names, str | None) else len(names))
                    for index, names in ((spec.stack, spec.source), (spec.unstack, spec.target))
                )
                self.tensors += count
                _check_count(max(self.tensors, repeats * count), where)
            found.mappings.append(self.geometries.mapping(spec, binder))
            self.tensors += len(found.mappings[-1].sources)
            _check_count(self.tensors, where)
        elif isinstance(spec, schema.Fill):
            value, shape = scope.number(spec.fill, where), scope.shape(spec.shape, where)
            dtype = binder.dtype(spec.dtype, tuple(ITEMSIZE))
            if not holds_constant(dtype, value):
                raise InputError(f"{where}: {LONG_NAME[dtype]} cannot hold {value:g}; choose another dtype")
            found.fills.append(Filled(where, binder.name(spec.target, 1), value, shape, dtype))
        elif isinstance(spec, schema.Drop):
            side = int(spec.side == "to")
            equals = spec.equals and binder.name(spec.equals, side)
            for text in [spec.drop] if isinstance(spec.drop, str) else spec.drop:
                pattern = compile_pattern(prefixes[side] + text, scope, where, capture=spec.where is not None)
                found.drops.append(Dropping(where, pattern, spec, scope, equals))
        elif isinstance(spec, schema.Require):
            if not scope.holds(spec.require, where):
                found.refusals.append(f"{where}: {scope.text(spec.why, where)}{scope.config_values(spec.require)}")
        elif isinstance(spec, schema.Warn):
            found.warnings.append(scope.text(spec.warn, where))
        elif rule.forms:
            self._forms(rule, scope, prefixes, repeats, found)
        else:
            if rule.piece and (rule.piece.let or rule.piece.defaults):
                scope = scope.child(rule.piece_where, let=rule.piece.let, defaults=rule.piece.defaults)
            self.rules(rule.children, scope, prefixes, repeats, found)

    def _forms(self, rule: Rule, scope: Scope, prefixes: tuple[str, str], repeats: int, found: Expansion) -> None:
        def expanded() -> Candidates:
            for name, rules in rule.forms.items():
                self.rules(rules, scope, prefixes, repeats, inner := Expansion())
                yield name, inner

        candidates = expanded()
        default = next(candidates)
        key = default[1].mappings[0].targets[0].names[0] if default[1].mappings else ""
        name, chosen = self.choose(key, itertools.chain([default], candidates))
        found.forms.append((key, name))
        found.extend(chosen)


def _check_count(count: int, where: str) -> None:
    if count > MAX_TENSORS:
        raise InputError(f"{where}: this would describe more than the limit of {MAX_TENSORS} tensors")
