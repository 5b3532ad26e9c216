"""The logical weights behind each parameter of a transformers model. They depend on the config alone."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from weightsmith.reference.streaming.internals import Skeleton
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

_NUMBERED_EXPERT = re.compile(r"(.*experts\.(?:expert_)?)([0-9]+)(\..*)")
_PACKED_EXPERTS = re.compile(r"expert|moe", re.IGNORECASE)


@dataclass(frozen=True)
class Supply:
    """Where a parameter's values come from: the rows of its parts, one part after another."""

    parts: tuple[Weight, ...]
    expert: int | None = None
    """Which one it is. If None, and the parts have experts, those are its first axis."""
    transposed: bool = False


def sources_of(skeleton: Skeleton, whole: bool) -> dict[str, Supply]:
    """By parameter. With `whole`, each is one weight under its own name, as goldens of format 1 have it."""
    parameters = {name for name, _ in skeleton.module.named_parameters(remove_duplicate=False)}
    # What is left, such as tables of indices and scalar limits, is loaded whole and compared exactly.
    shapes = {
        name: tuple(tensor.shape) or (1,)
        for name, tensor in skeleton.saved.items()
        if tensor.is_floating_point() and tensor.numel() and (name in parameters or tensor.ndim)
    }
    if whole:
        return {name: Supply((Weight(name, shape),)) for name, shape in shapes.items()}
    roles = dict(_roles(skeleton.module))
    sources: dict[str, Supply] = {}
    taken: set[str] = set()
    for name, shape in shapes.items():
        source = _source(skeleton, name, shape, roles.get(name, ""))
        if any(part.name in taken or (part.name != name and part.name in shapes) for part in source.parts):
            source = Supply((Weight(name, shape),))
        taken.update(part.name for part in source.parts)
        sources[name] = source
    return sources | _numbered_experts(sources)


def _source(skeleton: Skeleton, name: str, shape: tuple[int, ...], role: str) -> Supply:
    kind = type(skeleton.module.get_submodule(name.rpartition(".")[0])).__name__
    if len(shape) == 3 and (names := skeleton.expert_parts(name)) and shape[1] % len(names) == 0:
        return Supply(tuple(Weight(part, (shape[1] // len(names), shape[2]), experts=shape[0]) for part in names))
    if len(shape) == 3 and _PACKED_EXPERTS.search(f"{kind} {name.split('.')[-2:]}"):
        return Supply((Weight(skeleton.published(name), shape[1:], experts=shape[0]),))
    if len(shape) == 2 and name.endswith("_proj_bias") and _PACKED_EXPERTS.search(kind):
        return Supply((Weight(skeleton.published(name), shape[1:], experts=shape[0]),))
    if len(shape) == 2 and kind == "Conv1D":  # A linear layer that holds its matrix as [in, out].
        return Supply((Weight(skeleton.published(name), shape[::-1]),), transposed=True)
    return Supply((Weight(skeleton.published(name), shape, role=role),))


def _numbered_experts(sources: dict[str, Supply]) -> dict[str, Supply]:
    """Where each expert is a module of its own, their weights become one with experts."""
    groups: dict[str, dict[int, str]] = {}
    for name, source in sources.items():
        found = _NUMBERED_EXPERT.fullmatch(source.parts[0].name)
        if found and not source.parts[0].experts:
            groups.setdefault(f"{found[1]}{{e}}{found[3]}", {})[int(found[2])] = name
    joined: dict[str, Supply] = {}
    for template, names in groups.items():
        weights = [sources[name].parts[0] for name in names.values()]
        if sorted(names) == list(range(len(names))) and len({weight.shape for weight in weights}) == 1:
            parts = (replace(weights[0], name=template, experts=len(names)),)
            joined |= {name: replace(sources[name], parts=parts, expert=expert) for expert, name in names.items()}
    return joined


def _roles(module: Any) -> Iterator[tuple[str, str]]:
    paths = {id(each): path for path, each in module.named_modules()}
    for role, table in ((EMBEDDING_ROLE, token_table(module)), (HEAD_ROLE, _asked(module, "get_output_embeddings"))):
        if id(table) in paths:
            yield f"{paths[id(table)]}.weight", role


def token_table(module: Any) -> Any:
    table = _asked(module, "get_input_embeddings")
    return table if hasattr(table, "num_embeddings") else None


def _asked(module: Any, method: str) -> Any:
    try:
        return getattr(module, method)()
    except (NotImplementedError, AttributeError):
        return None


def size_of(weight: Weight) -> int:
    return weight.copies * math.prod(weight.shape)
