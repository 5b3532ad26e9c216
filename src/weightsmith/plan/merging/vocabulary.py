"""Keeps the config true to a merged embedding and head. What cannot be made so raises ValueError."""

import copy
import math

from weightsmith.checkpoint.comparing import PIECE_ELEMENTS, unequal
from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.plan.merging.facts import TIE_KEY, ModelFacts, vocabulary_tensors, with_tied
from weightsmith.plan.merging.holdings import Nodes
from weightsmith.plan.nodes import Node
from weightsmith.plan.outconfig import with_changes
from weightsmith.support.boxes import boxes
from weightsmith.support.folding import summary


def resized(config: Config, before: Nodes, changed: Nodes, notes: list[str]) -> Config:
    rows = {name: changed.get(name, before[name]).shape[0] for name in vocabulary_tensors(before, config)}
    new = next((name for name, count in rows.items() if count != before[name].shape[0]), None)
    if new is None:
        return config
    if other := next((name for name, count in rows.items() if count != rows[new]), None):
        raise ValueError(
            f"the adapter gives {new} {rows[new]} rows, but {other} has {rows[other]}. Save the adapter with "
            "`save_embedding_layers=True`, or give the resized model that it was trained on with --base."
        )
    notes.append(f"vocab_size goes from {before[new].shape[0]} to {rows[new]}, as in the adapter's {new}")
    return with_changes(config, {"vocab_size": rows[new]})


def settle_ties(
    config: Config, stored: Nodes, changed: Nodes, facts: ModelFacts, notes: list[str]
) -> tuple[Config, Nodes]:
    """The config, and the tensors to write in place of the stored ones or beside them."""
    after = {**with_tied(stored, facts), **changed}
    touched = {name: shared for name, shared in facts.ties.items() if name in changed or shared in changed}
    parted = [name for name, shared in touched.items() if not _are_equal(after[name], after[shared])]
    if not parted:
        return config, {name: node for name, node in changed.items() if name in stored}
    what = f"{summary(parted)} no longer equals {facts.ties[parted[0]]}"
    if config.raw.get("is_encoder_decoder"):
        raise ValueError(
            f"after the merge, {what}. An encoder-decoder cannot be untied by its config alone, so serve the adapter "
            "as it is."
        )
    notes.append(f"{what}, so both are written and {TIE_KEY} is false")
    raw = copy.deepcopy({**config.raw, TIE_KEY: False})
    if isinstance(raw.get(TEXT_CONFIG), dict):
        raw[TEXT_CONFIG][TIE_KEY] = False
    return Config.of(raw, config.path), {name: node for name, node in after.items() if node is not stored.get(name)}


def _are_equal(one: Node, other: Node) -> bool:
    if one is other or one.shape != other.shape:
        return one is other
    size = math.prod(one.shape)
    runs = (boxes(one.shape, first, min(PIECE_ELEMENTS, size - first)) for first in range(0, size, PIECE_ELEMENTS))
    return not any(unequal(one.values(*box), other.values(*box)).any() for run in runs for box in run)
