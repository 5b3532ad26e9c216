"""Finds the blocks of a transformers model in its tree of modules.

This goes by names, and decides only where outputs are compared and under which block a fault is listed.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from weightsmith.reference.model import Block
from weightsmith.reference.streaming.internals import text_section
from weightsmith.reference.streaming.parameters import Supply, size_of
from weightsmith.reference.weight import HEAD_ROLE, Weight

_TOWERS = {
    "vision": "vision|visual|image|video|backbone",
    "audio": r"audio|speech|sound|\.conv_layers$",
    "encoder": "encoder",
}
_KINDS = {
    "cross attention": r"cross_?att|encoder_attn",
    "attention": r"att(n|ention)",
    "mixer": r"mixer|mamba|conv",
    "mlp": r"mlp|moe|feed|ff|intermediate|output|expert|router|fc[0-9]",
}
_BEFORE_MIXING = re.compile(r"input|pre_?(self_?)?att|(ln|norm)_?1|^(self_)?att\w+_norm|operator|before|ln_attn")
_AT_THE_START = re.compile(r"embed|projector|connector|wte|wpe")
_AT_THE_END = re.compile(r"final|ln_f|_out\b|post|merger|head|pooler|classifier|score")


@dataclass(frozen=True)
class Tap:
    """Where a block's output is taken."""

    block: Block
    module: str
    before: bool = False
    """Whether it is what goes into the module."""
    within: str | None = None
    """The layer that can be run again to get it."""
    routers: tuple[tuple[str, int], ...] = ()
    """The modules in it that choose among experts, and among how many."""


@dataclass
class _Draft:
    layer: int | None
    name: str
    module: str = ""
    stack: str = ""
    within: str | None = None
    parameters: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _LayerList:
    path: str
    layers: Any
    label: str
    """Empty for the one whose states goldens call `hidden.{i}`."""


def taps_of(module: Any, sources: Mapping[str, Supply], by_layer: bool) -> list[Tap]:
    """Every block, in about the order in which they run. With `by_layer`, those that goldens of format 1 have."""
    stacks = [stack for stack in _stacks(module, sources) if not (by_layer and stack.label)]
    inside: dict[str, list[str]] = {f"{stack.path}.{i}": [] for stack in stacks for i in range(len(stack.layers))}
    loose: list[str] = []
    for name in sources:
        layer = next((path for path in _ancestors(name) if path in inside), None)
        (inside[layer] if layer else loose).append(name)
    starts = [_Draft(None, f"{s.label} embedding".strip(), f"{s.path}.0", s.label) for s in stacks]
    head, drafts = _Draft(None, "head"), []
    for name, place in _places(loose, stacks, sources):
        [*starts, head][place].parameters.append(name)
    for stack, start in zip(stacks, starts, strict=True):
        drafts.append(start)
        for index, layer in enumerate(stack.layers):
            path = f"{stack.path}.{index}"
            whole = _Draft(index, "layer", path, stack.label, path, inside[path])
            drafts += [whole] if by_layer else _parts_of_layer(whole, layer, sources)
    return [_tap(draft, sources) for draft in (*drafts, head)]


def _tap(draft: _Draft, sources: Mapping[str, Supply]) -> Tap:
    weights: dict[Weight, None] = dict.fromkeys(part for name in draft.parameters for part in sources[name].parts)
    name = draft.name if draft.layer is None else f"{draft.stack} {draft.name}".strip()
    head = next((weight for weight in weights if weight.role == HEAD_ROLE), None)
    block = Block(layer=draft.layer, name=name, own=tuple(weights), stack=draft.stack, head=head)
    return Tap(
        block,
        draft.module,
        draft.layer is None and bool(draft.module),
        draft.within,
        routers_of(draft.parameters, sources),
    )


def routers_of(parameters: Iterable[str], sources: Mapping[str, Supply]) -> tuple[tuple[str, int], ...]:
    """A router is beside its experts."""
    found = {}
    for name in parameters:
        if count := sources[name].parts[0].experts:
            found[name.rpartition(".experts.")[0] or name.rsplit(".", 2)[0]] = count
    return tuple(found.items())


def _ancestors(name: str) -> Iterator[str]:
    return (name[: dot.start()] for dot in re.finditer(r"\.", name))


def _stacks(module: Any, sources: Mapping[str, Supply]) -> list[_LayerList]:
    """The outermost lists of layers, with the towers first."""
    sizes: dict[str, int] = {}
    for name, source in sources.items():
        for path in _ancestors(name):
            sizes[path] = sizes.get(path, 0) + size_of(source.parts[0])
    lists: dict[str, Any] = {}
    for path, each in module.named_modules():
        is_list = isinstance(each, torch.nn.ModuleList) and path in sizes and not lists.keys() & {*_ancestors(path)}
        if is_list and all(layer is not None for layer in each) and any(list(layer.children()) for layer in each):
            lists[path] = each
    if not lists:
        return []
    text = text_section(module.config, decoder=True)
    depths = getattr(text, "num_hidden_layers", None), getattr(text, "decoder_layers", None)
    towers = {path: next((k for k, words in _TOWERS.items() if re.search(words, path)), "") for path in lists}
    main = max(lists, key=lambda p: (towers[p] in ("", "encoder"), len(lists[p]) in depths, not towers[p], sizes[p]))
    stacks, labels = [], {""}
    for path in sorted(lists, key=lambda path: path == main or not towers[path]):
        wanted = towers[path] or path.split(".")[-2:][0].replace("_", " ")
        label = next(each for n in itertools.count(1) if (each := f"{wanted} {n}".removesuffix(" 1")) not in labels)
        labels.add(label := "" if path == main else label)
        stacks.append(_LayerList(path, lists[path], label))
    return stacks


def _places(
    names: Sequence[str], stacks: Sequence[_LayerList], sources: Mapping[str, Supply]
) -> Iterator[tuple[str, int]]:
    """For each parameter outside the layers, the stack that it is read ahead of; past the last for the head."""
    order = {name: index for index, name in enumerate(sources)}
    firsts = [next(index for name, index in order.items() if name.startswith(f"{s.path}.")) for s in stacks]
    for name in names:
        if not stacks or sources[name].parts[0].role == HEAD_ROLE:
            yield name, len(stacks)
            continue
        shared = [[*(p for p in _ancestors(name) if stack.path.startswith(f"{p}.")), ""][::-1] for stack in stacks]
        place = max(range(len(stacks)), key=lambda index: (len(shared[index]), not stacks[index].label))
        own = name.removeprefix(max(shared[place], key=len))
        early = order[name] < firsts[place] or _AT_THE_START.search(own)
        yield name, place if early and not _AT_THE_END.search(own) else place + 1


def _parts_of_layer(whole: _Draft, layer: Any, sources: Mapping[str, Supply]) -> list[_Draft]:
    """One block for each run of children of one kind. The last is taken at the layer's end, so all weights feed one."""
    drafts: list[_Draft] = []
    left = dict.fromkeys(whole.parameters)
    for path, child in _children(whole.module, layer):
        own = [name for name in left if name.startswith(f"{path}.")]
        if not any(len(sources[name].parts[0].shape) > 1 for name in own):
            continue
        described = f"{path.rpartition('.')[2]} {type(child).__name__.lower()}"
        kind = next((kind for kind, words in _KINDS.items() if re.search(words, described)), None)
        kind = kind or (drafts[-1].name if drafts else "layer")
        if all(draft.name != kind for draft in drafts):
            drafts.append(_Draft(whole.layer, kind, path, whole.stack, whole.module))
        draft = next(draft for draft in drafts if draft.name == kind)
        draft.module = path
        draft.parameters += own
        left = {name: None for name in left if not name.startswith(f"{path}.")}
    if not drafts:
        return [whole]
    drafts.sort(key=lambda draft: draft.name == "mlp")
    for name in left:
        early = _BEFORE_MIXING.search(name.removeprefix(f"{whole.module}."))
        drafts[0 if early else -1].parameters.append(name)
    drafts[-1].module = whole.module
    return drafts


def _children(path: str, module: Any) -> Iterator[tuple[str, Any]]:
    for name, child in module.named_children():
        if isinstance(child, torch.nn.ModuleList):  # It is never called itself.
            yield from _children(f"{path}.{name}", child)
        else:
            yield f"{path}.{name}", child
