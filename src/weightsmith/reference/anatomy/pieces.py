"""A family's anatomy: which of its published modules is which kind of block."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

Shaping = Callable[[Mapping[str, Weight], Any], Mapping[str, Weight]]
"""From a module's weights by member, and transformers' config for them, to those that have heads, runs or a split."""


@dataclass(frozen=True)
class Piece:
    kind: str
    at: str
    """A regular expression for the end of the module's published name."""
    names: Mapping[str, str]
    """For each member, its name in that module. A module without the first is none of this kind."""
    shaping: Shaping
    section: str = ""
    """The part of the config that describes it, if not the text's."""


@dataclass(frozen=True)
class DraftLayers:
    """The layers for speculative decoding, which transformers' model leaves out."""

    count: str
    """The config key. There is one layer without it."""
    layer: str
    """The name of draft `{j}`, which is layer `{i}` if numbered on from the main model's."""
    like: Callable[[Any, int], Mapping[str, Any]]
    """From the config and `i`: the settings that make a model's only layer one of the draft's kind."""
    own: Mapping[str, str]
    """The roles of the other weights, by name. A name without `{i}` serves all drafts."""
    first: Mapping[str, str] = field(default_factory=dict)
    """Those that only the first draft has."""


@dataclass(frozen=True)
class Anatomy:
    pieces: Sequence[Piece]
    """A weight belongs to the first that has it. One that none has is whole on every rank, and has no role."""
    drafts: DraftLayers | None = None


def describe(
    weights: Mapping[str, Weight], pieces: Sequence[Piece], section: Callable[[str], Any]
) -> dict[str, Weight]:
    """The same weights, in the same order."""
    found = {name: replace(w, split="rows") for name, w in weights.items() if w.role in (EMBEDDING_ROLE, HEAD_ROLE)}
    for piece in pieces:
        for module, members in _modules(piece, {name: w for name, w in weights.items() if name not in found}):
            for member, weight in {**members, **piece.shaping(members, section(piece.section))}.items():
                own = found[weight.name] = replace(weight, role=f"{piece.kind}.{member}", within=module)
                if bias := weights.get(f"{weight.name.removesuffix('.weight')}.bias"):
                    found[bias.name] = _bias_of(own, bias)
    return {name: found.get(name, weight) for name, weight in weights.items()}


def _modules(piece: Piece, weights: Mapping[str, Weight]) -> Iterator[tuple[str, dict[str, Weight]]]:
    first = re.escape(next(iter(piece.names.values())))
    pattern = re.compile(rf"((?:.*\.)?(?:{piece.at}))\.{first}(?:\.weight)?")
    for module in [found[1] for found in map(pattern.fullmatch, weights) if found]:
        own = {member: f"{module}.{name}" for member, name in piece.names.items()}
        yield module, {m: w for m, name in own.items() if (w := weights.get(f"{name}.weight") or weights.get(name))}


def _bias_of(weight: Weight, bias: Weight) -> Weight:
    """It goes with the rows. After a product over a rank's columns it is added whole."""
    runs = tuple(replace(run, shape=(run.rows,)) for run in weight.runs)
    split = None if weight.split == "columns" else weight.split
    return replace(weight, name=bias.name, shape=bias.shape, split=split, role=f"{weight.role}.bias", runs=runs)
