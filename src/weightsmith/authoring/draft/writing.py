"""Prints folded rules as a recipe's YAML."""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import yaml

from weightsmith.authoring.draft.loops import VARIABLES, Loop, Rule
from weightsmith.authoring.draft.moves import DraftFill, DraftMove, DraftOps, End, Regrouping, Resize
from weightsmith.authoring.draft.names import STACK_INDEX, Numbering, joined, natural
from weightsmith.authoring.draft.vocabulary import Vocabulary
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.support.text import visible

_WIDTH = 110
RuleData = dict[str, Any]
_COMMENT = "#"
"""The key under which a rule holds the comments that are printed above it."""


class RuleWriter:
    def __init__(self, vocabulary: Vocabulary, model_dtype: str) -> None:
        self.vocabulary, self.model_dtype = vocabulary, model_dtype
        self.checks: list[str] = []

    def entries(self, loops: Sequence[Loop]) -> list[RuleData]:
        """Rules outside any loop, then one group for each set of layers."""
        groups: dict[tuple[tuple[int, ...], ...], list[Loop]] = defaultdict(list)
        for loop in sorted(loops, key=lambda loop: natural((*loop.rule.sources, *loop.rule.targets)[0].name)):
            groups[loop.ranges[:1]].append(loop)
        entries = [self._rule(loop.rule, ("", "")) for loop in groups.pop((), [])]
        for (layers,), members in sorted(groups.items(), key=lambda item: (-len(item[0][0]), item[0])):
            source = _prefix([end.name for loop in members for end in loop.rule.sources])
            target = _prefix([end.name for loop in members for end in loop.rule.targets])
            group: RuleData = {"each": {VARIABLES[0]: self.vocabulary.indices(layers, True, "")}}
            if source or target:
                under = {side: prefix[:-1] for side, prefix in (("from", source), ("to", target)) if prefix}
                group["under"] = source[:-1] if source == target else under
            group["rules"] = []
            for loop in members:
                inner = zip(VARIABLES[1:], loop.ranges[1:], strict=False)
                each = {name: self.vocabulary.indices(numbers, False, "") for name, numbers in inner}
                group["rules"].append(({"each": each} if each else {}) | self._rule(loop.rule, (source, target)))
            entries.append(group)
        return entries

    def _rule(self, rule: Rule, prefixes: tuple[str, str]) -> RuleData:
        context, earlier = (*rule.sources, *rule.targets)[0].name, len(self.checks)
        sources = [replace(end, name=end.name.removeprefix(prefixes[0])) for end in rule.sources]
        targets = [replace(end, name=end.name.removeprefix(prefixes[1])) for end in rule.targets]
        if isinstance(rule, DraftFill):
            fill = {"to": targets[0].name, "fill": self.vocabulary.number(rule.value)}
            return fill | {"shape": self._shape(targets[0].shape, context), "dtype": self._dtype(rule.dtype)}
        entry: RuleData = {"from": sources[0].name, "shape": self._shape(sources[0].shape, context)}
        if len(sources) > 1:
            entry = {"from": {end.name: self._end(end, "shape", context) for end in sources}}
        optional = {
            "stack": rule.stack and {STACK_INDEX: self.vocabulary.count(rule.stack, context)},
            "concat": rule.concat,
            "ops": self._ops(rule.ops, context) or None,
            "split": rule.split,
            "unstack": rule.unstack and {STACK_INDEX: self.vocabulary.count(rule.unstack, context)},
            "to": self._targets(rule, sources, targets, context),
        }
        optional[_COMMENT] = [f"CHECK: {text}" for text in dict.fromkeys(self.checks[earlier:])] or None
        return entry | {key: value for key, value in optional.items() if value is not None}

    def _targets(self, rule: DraftMove, sources: list[End], targets: list[End], context: str) -> Any:
        names = [end.name for end in targets]
        if rule.split is not None:
            return {end.name: self._end(end, "size", context) for end in targets}
        if len(names) > 1:
            return names
        return None if names == [end.name for end in sources] else names[0]

    def _end(self, end: End, key: str, context: str) -> Any:
        shape = self._shape(end.shape, context)
        value = shape if key == "shape" else shape[0]
        return {key: value, "ops": self._ops(end.ops, context)} if end.ops else value

    def _shape(self, shape: Sequence[int], context: str) -> list[int | str]:
        return [self.vocabulary.size(size, context) for size in shape]

    def _dtype(self, dtype: str) -> str:
        return "model" if dtype == self.model_dtype != "F32" else LONG_NAME[dtype]

    def _ops(self, ops: DraftOps, context: str) -> list[Any]:
        written: list[Any] = []
        for op in ops:
            if isinstance(op, Regrouping):
                written.append(self._reorder(op, context))
            elif isinstance(op, Resize):
                sizes = [self.vocabulary.padded(*pair, context) for pair in zip(op.before, op.after, strict=True)]
                written.append({"pad" if op.after > op.before else "trim": sizes})
            elif op.op == "cast":
                written.append({"cast": self._dtype(op.dtype)})
            else:
                written.append(op.op if op.op == "neg_exp" else {op.op: self.vocabulary.number(op.amount)})
        return written

    def _reorder(self, op: Regrouping, context: str) -> RuleData:
        old = [axis for group in op.left for axis in group]
        new = [axis for group in op.right for axis in group if axis not in old]
        # An axis that is named like a config key would take that key's value as its size.
        letters = (c for c in string.ascii_lowercase if c not in self.vocabulary.config and c not in VARIABLES)
        name = dict(zip(old + new, letters, strict=False))
        sizes = {name[axis]: self.vocabulary.size(axis[1], context) for axis in new}
        pairs = set()
        for group in op.left:
            # Inside a group a 2 is a pair or a half, not a count from the config.
            texts = {a: 2 if a[1] == 2 and a != group[0] else self.vocabulary.size(a[1], context) for a in group}
            for place, axis in enumerate(group):  # a count seldom occurs twice in one axis
                texts[axis] = axis[1] if texts[axis] in map(texts.get, group[:place]) else texts[axis]
            halves = [axis for axis in group[1:] if axis[1] == 2]
            for axis in group[-2:] if halves and len(group) > 2 else ():
                if axis != halves[0] and (half := self.vocabulary.half_head(axis[1])):
                    texts[axis] = half
            pairs |= {
                name[axis] for axis in group if axis[1] == 2 and (axis in halves or 2 not in self.vocabulary.tiers[0])
            }
            inferred = max(group, key=lambda a: (isinstance(texts[a], int), a[1]), default=None)
            sizes |= {name[axis]: texts[axis] for axis in group if axis != inferred}
        self.checks += [
            f"{axis} = {size} is a plain number, and may not fit another size of the model, in {context}"
            for axis, size in sorted(sizes.items())
            if isinstance(size, int) and axis not in pairs
        ]
        pattern = " -> ".join(
            " ".join(
                name[g[0]] if len(g) == 1 else f"({' '.join(map(name.__getitem__, g))})" if g else "1" for g in side
            )
            for side in (op.left, op.right)
        )
        return {"repeat" if new else "rearrange": pattern} | ({"sizes": dict(sorted(sizes.items()))} if sizes else {})


def _prefix(names: list[str]) -> str:
    """The leading segments that all share, through the layer's index, with the final dot."""
    found = re.match(rf"[^{{]*\{{{VARIABLES[0]}[^{{.]*\.(?=.)", names[0] if names else "")
    return found[0] if found and all(name.startswith(found[0]) for name in names) else ""


def drop_patterns(dropped: Sequence[str], kept: Collection[str], numbering: Numbering) -> list[str]:
    """Few patterns that match all of `dropped` and none of `kept`."""
    kept_prefixes = {prefix for name in kept for prefix in _prefixes(name)}
    kept_templates = {numbering.split(name)[0] for name in kept}
    members = defaultdict(list)
    for name in dropped:
        pieces, numbers = numbering.split(name)
        whole_module = next((prefix for prefix in _prefixes(name) if prefix not in kept_prefixes), None)
        everywhere = joined(pieces, "*" * len(numbers))
        dotted = all(piece.endswith(".") for piece in pieces[:-1]) and len(numbers) < 4
        if pieces not in kept_templates and dotted and not (whole_module and len(whole_module) <= len(pieces[0]) + 4):
            members[everywhere].append(name)
        else:
            members[f"{whole_module}**" if whole_module else name].append(name)
    return [names[0] if len(names) == 1 else pattern for pattern, names in members.items()]


def _prefixes(name: str) -> Iterator[str]:
    return (name[: match.end()] for match in re.finditer(r"\.", name))


def to_yaml(mapping: Mapping[str, Any], indent: str = "") -> list[str]:
    """One line for what fits on one, and block style for the rest."""
    lines = []
    for key, value in mapping.items():
        head = f"{indent}{_flow(key)}:"
        line = f"{head} {_flow(value)}"
        if key != "rules" and (len(line) <= _WIDTH or not isinstance(value, list | dict)):
            lines.append(line)
        elif isinstance(value, dict):
            lines += [head, *to_yaml(value, indent + "  ")]
        else:
            lines.append(head if value else line)
            for item in value:
                if isinstance(item, dict) and _COMMENT in item:
                    lines += [f"{indent}  # {visible(text)}" for text in item[_COMMENT]]
                    item = {key: each for key, each in item.items() if key != _COMMENT}
                line = f"{indent}  - {_flow(item)}"
                if isinstance(item, dict) and ("rules" in item or len(line) > _WIDTH):
                    first, *rest = to_yaml(item, indent + "    ")
                    lines += [f"{indent}  - {first.lstrip()}", *rest]
                else:
                    lines.append(line)
    return lines


def _flow(value: Any, nested: bool = False) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_flow(item, True) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_flow(key, True)}: {_flow(item, True)}' for key, item in value.items())}}}"
    return _scalar(value, nested)


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: Any, nested: bool) -> str:
    """Inside brackets more text needs quotes, so the library is asked in the same setting."""
    # The library would leave `1e5` bare, which a recipe reads as a number.
    risky = isinstance(value, str) and (not value.isprintable() or re.fullmatch(r"[-+.0-9][\w.+-]*", value))
    style = '"' if risky else None
    text = yaml.safe_dump([value], default_flow_style=nested, default_style=style, width=1 << 30).strip()
    return text[1:-1] if nested else text.removeprefix("- ")
