"""Names that a rule can see, and typed evaluation of its expressions and name templates."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from weightsmith.checkpoint.config import Config, ConfigValues
from weightsmith.recipe.expressions import CONSTANTS, FAILURES, Evaluator, parse, truth
from weightsmith.recipe.limits import MAX_AXES, MAX_INTEGER, MAX_RANGE
from weightsmith.support.errors import InputError

_UNHASHABLE = (list, dict, ConfigValues)


@lru_cache(maxsize=4096)
def template_pieces(template: str) -> tuple[str, ...]:
    """`a.{i}.b` as (`a.`, `i`, `.b`): text at even places, expressions at odd ones."""
    return tuple(re.split(r"\{([^{}]*)\}", template))


class Scope:
    """Looks a name up in `let` and `each` from the inside out, then in the config, then in `defaults`.

    Definitions are evaluated when first read, so one that a config branch never uses may name absent keys.
    """

    def __init__(self, config: Config | None, builtins: Mapping[str, Any]) -> None:
        self.config = config
        self.parent: Scope | None = None
        self.given: Mapping[str, Any] = {
            **CONSTANTS,
            "config": config.values if config else {},
            "outer_config": config.raw if config else {},
            **builtins,
        }
        self.defined: dict[str, Any] = {}
        self.definitions: Mapping[str, Any] = {}
        self.defaults: Mapping[str, Any] = {}
        self.indices: frozenset[str] = frozenset()
        self.where = ""
        self.spent = [0]
        self.memo: dict[tuple[Any, ...], Any] = {}

    def child(
        self,
        where: str,
        *,
        indices: Mapping[str, Any] | None = None,
        let: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> "Scope":
        inner = object.__new__(Scope)
        inner.config, inner.spent, inner.memo = self.config, self.spent, self.memo
        inner.parent, inner.where = self, where
        inner.given, inner.definitions, inner.defaults = indices or {}, let or {}, defaults or {}
        inner.defined = {}
        inner.indices = self.indices.union(indices) if indices else self.indices
        return inner

    def __iter__(self) -> Iterator[str]:
        yield from (*self.given, *self.definitions, *self.defaults)
        yield from self.parent if self.parent is not None else self.config.values if self.config else ()

    def __getitem__(self, name: str) -> Any:
        scope: Scope | None = self
        outermost_default = None
        while scope is not None:
            if name in scope.definitions:
                return scope._define(name, scope.definitions[name])
            if name in scope.given:
                return scope.given[name]
            if name in scope.defaults:
                outermost_default = scope
            scope = scope.parent
        if self.config and (value := self.config.values.get(name)) is not None:
            return value
        if outermost_default is None:
            raise KeyError(name)
        return outermost_default._define(name, outermost_default.defaults[name])

    def _define(self, name: str, definition: Any) -> Any:
        if name not in self.defined:
            self.defined[name] = InputError(f"{self.where}: `{name}` is defined in terms of itself")
            try:
                self.defined[name] = self.value(definition, self.where)
            except InputError as error:
                self.defined[name] = error
        if isinstance(value := self.defined[name], InputError):
            raise value
        return value

    def value(self, expression: Any, where: str) -> Any:
        """Text is an expression; anything else stands for itself."""
        if not isinstance(expression, str):
            return expression
        try:
            if expression.isidentifier():
                return self._named(expression, where)
            tree, names = parse(expression)
            key = (expression, self.snapshot(names))
            if key not in self.memo:
                self.memo[key] = Evaluator(_Names(self, where), self.spent).eval(expression, tree)
            return self.memo[key]
        except FAILURES as error:
            raise self.error(expression, where, str(error)) from None

    def snapshot(self, names: Iterable[str]) -> tuple[object, ...]:
        """Equal for two scopes only if `names` have the same values in both."""
        values = []
        for name in names:
            try:
                values.append(self[name])
            except (KeyError, InputError):  # It may sit in a branch that is not taken.
                values.append(...)
        return tuple([_Itself(v) if type(v) in _UNHASHABLE else (type(v), v) for v in values])

    def optional(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            return None

    def _named(self, name: str, where: str) -> Any:
        try:
            return self[name]
        except KeyError:
            import difflib

            near = difflib.get_close_matches(name, [known for known in self if known != name], 1, 0.8)
            place = self.config.path if self.config else "a config (there is none; give --config FILE)"
            hint = f"Did you mean `{near[0]}`?" if near else "Add it to the config, or to the recipe's `defaults`."
            raise InputError(f"{where}: `{name}` is not set in the recipe or in {place}. {hint}") from None

    def error(self, expression: Any, where: str, problem: str) -> InputError:
        return InputError(f"{where}: `{expression!s:.200}`: {problem}{self.config_values(expression)}")

    def config_values(self, expression: Any) -> str:
        """The config values behind an expression, for a message."""
        found: dict[str, Any] = {}
        pending, readable = [expression], self.config.values.readable() if self.config else {}
        seen: set[str] = set()
        while pending and self.config:
            text = pending.pop()
            try:
                names = set(parse(text)[1]) - seen if isinstance(text, str) else set()
            except FAILURES:
                continue
            seen |= names
            for name in sorted(names):
                scope: Scope | None = self
                while scope is not None and name not in scope.definitions:
                    scope = scope.parent
                if scope is not None:
                    pending.append(scope.definitions[name])
                elif name in readable:
                    found[name] = readable[name]
        listed = ", ".join(f"{name} = {value!r:.60}" for name, value in found.items())
        return f" ({self.config.path} has {listed})" if found and self.config else ""

    def size(self, expression: Any, where: str) -> int:
        value = self.value(expression, where)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not 0 < value < MAX_INTEGER:
            raise self.error(expression, where, f"expected a positive integer, found {value!r:.60}")
        return value

    def index(self, expression: Any, count: int, where: str) -> int:
        value = self.value(expression, where)
        if type(value) is not int or not 0 <= value < count:
            raise self.error(expression, where, f"expected an integer from 0 to {count - 1}, found {value!r:.60}")
        return value

    def shape(self, expressions: Sequence[Any], where: str) -> tuple[int, ...]:
        if len(expressions) > MAX_AXES:
            raise InputError(f"{where}: a shape has more than the limit of {MAX_AXES} axes")
        return tuple([self.size(expression, where) for expression in expressions])

    def number(self, expression: Any, where: str) -> float:
        value = self.value(expression, where)
        if type(value) not in (int, float) or not abs(value) < 3e38 or math.isnan(value):
            raise self.error(expression, where, f"expected a finite number, found {value!r:.60}")
        return float(value)

    def holds(self, expression: Any, where: str) -> bool:
        try:
            return truth(self.value(expression, where))
        except ValueError as error:
            raise self.error(expression, where, str(error)) from None

    def sequence(self, expression: Any, where: str) -> Sequence[int | str]:
        value = self.value(expression, where)
        if not (type(value) is range or (type(value) is list and {int, str}.issuperset(map(type, value)))):
            raise self.error(expression, where, f"expected a range or a list of indices, found {value!r:.60}")
        if len(value) > MAX_RANGE:
            raise self.error(expression, where, f"longer than the limit of {MAX_RANGE}")
        return value

    def text(self, template: str, where: str) -> str:
        """`template` with each `{expression}` filled in."""
        if "{" not in template:
            return template
        pieces = list(template_pieces(template))
        pieces[1::2] = [str(self.value(expression, where)) for expression in pieces[1::2]]
        return "".join(pieces)


class _Itself:
    """A list or a mapping as a key. It equals only itself: comparing a list of layers in each layer is quadratic."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


class _Names(dict[str, Any]):
    """What the evaluator sees: only the names that it reads get evaluated."""

    def __init__(self, scope: Scope, where: str) -> None:
        super().__init__(CONSTANTS)
        self.scope, self.where = scope, where

    def __missing__(self, name: str) -> Any:
        return self.scope.value(name, self.where)
