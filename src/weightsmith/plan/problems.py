"""Matches a checkpoint's tensors to the rules that claim them, and reports everything amiss at once."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.checkpoint.ranks import ONLY_RANK, SINGLE, Parallelism, Rank
from weightsmith.checkpoint.tensors import Shape, Table
from weightsmith.plan.expansion import Dropping
from weightsmith.plan.model import Leg
from weightsmith.plan.nodes import Node
from weightsmith.plan.placement import WHOLE, Placement
from weightsmith.support.errors import InputError
from weightsmith.support.folding import fold

_MOST_LINES = 20  # Of each kind.
_MOST_CANDIDATES = 500


class MisfitError(InputError):
    """A leg's inputs are not the `wanted` ones, which a change of prefix may put right."""

    def __init__(self, message: str, leg: Leg | None = None, wanted: Collection[str] = ()) -> None:
        super().__init__(*message.split("\n"))  # It is another InputError's text.
        self.leg, self.wanted = leg, wanted

    def __reduce__(self) -> tuple[type[InputError], tuple[str, ...]]:
        return InputError, self.args  # A caller's process pool must be able to pass it on.


class Claims:
    """The ledger of one plan: each input is claimed once, and each output is written once."""

    def __init__(self, ranks: Mapping[Rank, Mapping[str, Node]], stored: Table) -> None:
        self.ranks, self.stored = ranks, stored
        self._only = ranks[ONLY_RANK]
        self.claimed: dict[str, str] = {}
        self.missing: dict[str, str] = {}
        self.unclaimed: list[str] = []
        self.misshapen: list[tuple[str, Shape, Shape]] = []
        self.lines: dict[str, list[str]] = defaultdict(list)

    def report(self, kind: str, text: str) -> None:
        self.lines[kind].append(text)

    def claim_whole(self, name: str, shape: Shape, where: str, dtypes: Collection[str]) -> Node | None:
        """`claim` where there is one rank. It is most of a large plan's work, so the usual case goes first."""
        node = self._only.get(name)
        if node and node.shape == shape and node.dtype in (dtypes or FLOATS) and name not in self.claimed:
            self.claimed[name] = where
            return node
        nodes = self.claim(name, shape, where, WHOLE, SINGLE, dtypes)
        return nodes[0] if nodes else None

    def claim(
        self, name: str, whole: Shape, where: str, placed: Placement, split: Parallelism, dtypes: Collection[str] = ()
    ) -> list[Node] | None:
        """Each holder's piece, or None once the problem is noted. `dtypes` is set for codes and scales."""
        if name in self.claimed:
            self.report("claimed twice", f"{name}: by {self.claimed[name]} and by {where}")
            return None
        self.claimed[name] = where
        if placed.stage is not None and (stray := self._other_stage(name, placed.stage)) is not None:
            self.report("in the wrong stage", f"{name}: is in stage {stray}, and belongs in {placed.stage} ({where})")
            return None
        nodes: list[Node] = []
        for rank in placed.holders(split):
            node, shape, place = self.ranks[rank].get(name), placed.local_shape(whole, rank, split), split.place(rank)
            if node is None:
                self.missing[name] = f"{list(shape)}{place}, wanted by {where}"
            elif node.shape != shape:
                self.misshapen.append((name, shape, node.shape))
                if not place and name in self.stored:
                    place = f" in {self.stored[name].store.path.rpartition('/')[2]}"
                self.report("misshapen", f"{name}{place}: expected {list(shape)}, found {list(node.shape)} ({where})")
            elif (expected := _other_dtype(node, dtypes, nodes)) is not None:
                self.report("wrong dtype", f"{name}{place}: expected {expected}, found {LONG_NAME[node.dtype]}")
            else:
                nodes.append(node)
                continue
            return None
        return nodes

    def _other_stage(self, name: str, stage: int) -> int | None:
        return next((rank.stage for rank, table in self.ranks.items() if rank.stage != stage and name in table), None)

    def drop_rest(self, drops: Sequence[Dropping]) -> dict[str, Dropping]:
        """Apply the drop rules; what then has no rule at all is unclaimed."""
        names = sorted({name for tensors in self.ranks.values() for name in tensors})
        dropped: dict[str, Dropping] = {}
        for drop in drops:
            for name in filter(drop.matches, drop.pattern.candidates(names)):
                if name in self.claimed:
                    self.report("claimed twice", f"{name}: by {self.claimed[name]} and by the drop at {drop.where}")
                else:
                    dropped.setdefault(name, drop)
        self.unclaimed = [name for name in names if name not in self.claimed and name not in dropped]
        return dropped

    def drop_empty(self) -> list[str]:
        """Unclaimed tensors with an axis of 0, which transformers saves for a part whose size is 0."""
        tables = self.ranks.values()
        empty = {name for name in self.unclaimed if all(0 in table[name].shape for table in tables if name in table)}
        self.unclaimed = [name for name in self.unclaimed if name not in empty]
        return sorted(empty)

    @property
    def failed(self) -> bool:
        return bool(self.lines or self.missing or self.unclaimed)

    def error(self, heading: str, advice: Iterable[str]) -> InputError:
        missing = _with_hints(self.missing, self.unclaimed, "is stored")
        unclaimed = _with_hints(
            dict.fromkeys(self.unclaimed, "matches no rule"), self.missing or self.claimed, "a rule takes"
        )
        text = [heading]
        for kind, lines in {"missing": missing, "unclaimed": unclaimed, **self.lines}.items():
            folded = fold(lines)
            text += [f"  {kind}: {line}{f' (x{count})' if count > 1 else ''}" for line, count in folded[:_MOST_LINES]]
            if len(folded) > _MOST_LINES:
                text.append(f"  {kind}: and {sum(count for _, count in folded[_MOST_LINES:])} more")
        return InputError(*text, *advice)


def _other_dtype(node: Node, dtypes: Collection[str], earlier_ranks: Sequence[Node]) -> str | None:
    """What the dtype should have been, if it is wrong."""
    if earlier_ranks and node.dtype != earlier_ranks[0].dtype:
        return f"{LONG_NAME[earlier_ranks[0].dtype]} as on rank 0"
    if dtypes:
        return None if node.dtype in dtypes else " or ".join(LONG_NAME[dtype] for dtype in dtypes)
    if node.dtype.startswith("F8"):
        return "plain weights (codes need a scheme in quantization_config, and a name that ends in `weight`)"
    return None


def _with_hints(details: Mapping[str, str], others: Collection[str], verb: str) -> list[str]:
    """One line per name, with the nearest of `others`. The search runs once per name with its indices removed."""
    templates: dict[str, str] = {}
    for other in others if details else ():
        templates.setdefault(_template(other), other)
    candidates, known = list(templates)[:_MOST_CANDIDATES], set(others)
    nearest: dict[str, list[str]] = {}
    lines = []
    for name, detail in details.items():
        template = _template(name)
        if template not in nearest and len(nearest) < _MOST_LINES:
            nearest[template] = difflib.get_close_matches(template, candidates, 1, 0.7)
        hint = ""
        for near in nearest.get(template, ()):
            indices = iter(re.findall(r"\b\d+\b", name))
            sibling = ".".join(next(indices, "0") if part == "#" else part for part in near.split("."))
            hint = f"; nearest that {verb}: {sibling if sibling in known else templates[near]}"
        lines.append(f"{name} {detail}{hint}")
    return lines


def _template(name: str) -> str:
    return re.sub(r"\b\d+\b", "#", name[:200])
