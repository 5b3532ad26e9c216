"""Publishes a state dict of a bundled family without importing transformers, where its recipe leaves no doubt."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET
from weightsmith.checkpoint.leftovers import is_leftover
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.expansion import Expansion, expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.plan.nodes import Node, Unstacked, cut
from weightsmith.plan.publishing.outline import Nodes, Publication
from weightsmith.plan.survey import unroll
from weightsmith.recipe.library import recipe_in
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.parts import bundled_family_of
from weightsmith.support.errors import InputError

_HEAD = "lm_head.weight"
_EMBEDDING = re.compile(r"(.*\.)?(embed_tokens|embeddings?|wte)\.weight")
_PACKED = re.compile(r"(.*\.experts)\.(gate_up_proj|down_proj)")
_ROWS = {
    "mlp": {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)},
    "block_sparse_moe": {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
}
"""By the published name of the block that is `mlp` in memory: what each packed tensor's rows are called."""


def recipe_for(config: Config) -> Recipe | None:
    with suppress(InputError):
        if family := bundled_family_of(config.architecture):
            return recipe_in(family, DEFAULT_TARGET)
    return None


def by_recipe(tensors: Nodes, config: Config, recipe: Recipe) -> Publication | None:
    """None unless the tensors are exactly those of the recipe's first forms, which are the published ones."""
    try:
        wanted, optional = _sources(expand(recipe, root_scope(recipe, config, "BF16"), "BF16", prefer(lambda _: ())))
    except InputError:
        return None
    block = next((each for each in _ROWS if any(f".{each}.experts.0." in name for name in wanted)), "mlp")
    table: dict[str, Node] = {}
    for name, node in tensors.items():
        table |= {name: node} if name in wanted else _unpacked(name.replace(".mlp.", f".{block}."), node, _ROWS[block])
    ties = tied_head(table, config) if _HEAD not in wanted else {}
    table = {name: node for name, node in table.items() if name not in ties}
    shapes = {name: node.shape for name, node in table.items() if name in wanted or not is_leftover(name)}
    is_exact = shapes == {name: shape for name, shape in wanted.items() if name in table or name not in optional}
    return Publication(tensors=table, ties=ties) if is_exact else None


def missing_from(tensors: Nodes, config: Config, recipe: Recipe) -> list[str]:
    """In the forms that fit best."""
    try:
        wanted, optional = _sources(unroll(recipe, config, tensors)[0])
    except InputError:
        return []
    return [name for name in wanted if name not in tensors and name not in optional]


def tied_head(tensors: Nodes, config: Config) -> dict[str, str]:
    """By the usual names, for a model that transformers is not asked about."""
    if _HEAD not in tensors or config.values.readable().get("tie_word_embeddings") is False:
        return {}
    alike = [
        name for name, node in tensors.items() if node.shape == tensors[_HEAD].shape and _EMBEDDING.fullmatch(name)
    ]
    return {_HEAD: alike[0]} if len(alike) == 1 else {}


def _sources(expansion: Expansion) -> tuple[dict[str, Shape], set[str]]:
    """Each name's shape, and the names that may be absent."""
    parts = [(part, mapping.optional) for mapping in expansion.mappings for part in mapping.sources]
    shapes = {name: part.shape for part, _ in parts for name in part.names}
    return shapes, shapes.keys() - {name for part, optional in parts if not optional for name in part.names}


def _unpacked(name: str, node: Node, rows: Mapping[str, Sequence[str]]) -> dict[str, Node]:
    """`gate_up_proj` is [experts, 2 x width, hidden], gate first."""
    match = _PACKED.fullmatch(name)
    if not match or len(node.shape) != 3 or node.shape[1] % len(roles := rows[match[2]]):
        return {name: node}
    sizes = [node.shape[1] // len(roles)] * len(roles)
    return {
        f"{match[1]}.{expert}.{role}.weight": part
        for expert in range(node.shape[0])
        for role, part in zip(roles, cut(Unstacked(node, expert), 0, sizes), strict=True)
    }
