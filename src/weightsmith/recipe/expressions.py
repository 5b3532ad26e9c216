"""The sandbox in which a recipe's expressions run: arithmetic, comparisons and short lists."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

from weightsmith.recipe.limits import MAX_EXPRESSION_LENGTH, MAX_EXPRESSION_STEPS, MAX_INTEGER, MAX_RANGE
from weightsmith.recipe.rope_divisors import rope_divisors, rope_ramp


def truth(value: Any) -> bool:
    """Strict, so that a config's "false" in quotes is an error and not true."""
    if value not in (True, False):
        raise ValueError(f"expected true or false, found {value!r:.60}")
    return bool(value)


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    def bounded(*operands: Any) -> Any:
        for operand in operands:
            if not isinstance(operand, int | float):
                raise ValueError(f"expected a number, found {operand!r:.60}")
        if function is operator.pow and abs(operands[1]) > 1024:
            raise ValueError("the exponent is past the limit of 1024")
        result = function(*operands)
        if isinstance(result, complex) or (isinstance(result, int) and abs(result) > MAX_INTEGER):
            raise ValueError("the result is not real, or is past the limit of 2**63")
        return result

    return bounded


def _range(*bounds: int) -> range:
    numbers = range(*bounds)
    if numbers[MAX_RANGE:]:
        raise ValueError(f"the range is longer than the limit of {MAX_RANGE}")
    return numbers


def _integers(listed: Any) -> list[int]:
    """`"3,4,5"` or `[3, 4, 5]` as a list."""
    items = listed.split(",") if isinstance(listed, str) else listed
    return [int(item) for item in items if str(item).strip()]


def _get(mapping: Any, key: Any, default: Any) -> Any:
    if mapping and not isinstance(mapping, Mapping):
        raise ValueError(f"expected a mapping, found {mapping!r:.60}")
    found = mapping.get(key) if mapping else None
    return default if found is None else found


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "len": len,
    "min": min,
    "max": max,
    "int": _numeric(int),
    "sqrt": _numeric(math.sqrt),
    "ln": _numeric(math.log),
    "round_up": _numeric(lambda value, step: -(-value // step) * step),
    "integers": _integers,
    "first": lambda values, count: values[:count] if isinstance(values, list) else values,
    "get": _get,
    "rope_divisors": _numeric(rope_divisors),
    "rope_ramp": rope_ramp,
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: _numeric(operator.add),
    ast.Sub: _numeric(operator.sub),
    ast.Mult: _numeric(operator.mul),
    ast.Div: _numeric(operator.truediv),
    ast.FloorDiv: _numeric(operator.floordiv),
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _numeric(operator.pow),
    ast.USub: _numeric(operator.neg),
    ast.UAdd: _numeric(operator.pos),
    ast.Not: lambda value: not truth(value),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_SYNTAX = (
    *_OPERATORS,
    *(ast.Constant, ast.Name, ast.Load, ast.Store, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.IfExp, ast.Call, ast.Subscript, ast.Slice, ast.List, ast.ListComp, ast.comprehension),
)
CONSTANTS = {"true": True, "false": False, "null": None}
FAILURES = (InvalidExpression, ValueError, TypeError, ArithmeticError, LookupError, RecursionError)


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    """The syntax tree, and the names that it reads from outside."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_EXPRESSION_LENGTH} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError("not an expression (inside YAML brackets, quote one that holds a comma)") from None
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not isinstance(node, _SYNTAX):
            raise ValueError(f"{type(node).__name__} is not allowed in an expression")
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in FUNCTIONS:
            raise ValueError(f"unknown function; there are {', '.join(FUNCTIONS)}")
    names = [node for node in nodes if isinstance(node, ast.Name)]
    inner = {node.id for node in names if isinstance(node.ctx, ast.Store)} | FUNCTIONS.keys() | CONSTANTS.keys()
    return tree, tuple(dict.fromkeys(node.id for node in names if node.id not in inner))


class Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    """One evaluation. `spent` is shared by all those of a plan, which bounds their work together."""

    def __init__(self, names: Mapping[str, Any], spent: list[int]) -> None:
        super().__init__(_OPERATORS, dict(FUNCTIONS), names)
        self.spent = spent

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.spent[0] += 1 + (len(value) // 8 if isinstance(value, list | range | str) else 0)
        if self.spent[0] > MAX_EXPRESSION_STEPS:
            raise ValueError(f"the recipe's expressions take more than the limit of {MAX_EXPRESSION_STEPS} steps")
        if isinstance(node, ast.List | ast.ListComp) and any(isinstance(v, list | range) for v in value):
            raise ValueError("a list cannot hold lists")
        return value
