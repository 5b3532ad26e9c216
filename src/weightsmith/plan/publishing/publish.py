"""Gives a state dict its published names, stores a tied weight once, and refuses one that is not a whole model."""

from collections.abc import Collection

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.training import FROZEN_ADVICE, Training
from weightsmith.plan.model import Assertion
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.publishing.by_recipe import by_recipe, missing_from, recipe_for, tied_head
from weightsmith.plan.publishing.outline import Nodes, Publication
from weightsmith.plan.stages.flow import Planning
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_TIED = "the config ties it to another tensor, which is stored once"
_NOT_TIED = (
    "the config ties {} to {}, but training has made them differ. To keep both, give a --config in which "
    "tie_word_embeddings is false"
)


def as_published(tensors: Nodes, config: Config | None, planning: Planning) -> dict[str, Node]:
    location, training, account = planning.checkpoint.location, planning.checkpoint.training, planning.account
    assert training
    found = _publication(tensors, config, training.without_frozen) if config else None
    if found is None:
        _without_a_description(location, training, config, account.warnings)
        ties = _stated_ties(tensors, config) if config else {}
        found = Publication(tensors=_without(tensors, ties), ties=ties)
    elif config:
        _require_whole(found, tensors, location, training, config, account.warnings)
    for name, owner in found.ties.items():
        account.dropped.setdefault(_TIED, []).append(name)
        if tensors[name].shape != tensors[owner].shape:
            raise InputError(f"{location}: {_NOT_TIED.format(name, owner)}.")
        if not _is_same_bytes(tensors[name], tensors[owner]):
            account.assertions.append(Assertion(tensors[name], tensors[owner], name, _NOT_TIED.format(name, owner)))
    if changed := [name for name in tensors if name not in found.tensors and name not in found.ties]:
        account.notes.append(f"written as save_pretrained writes them, not as they are in memory: {summary(changed)}")
    if found.unexpected:
        account.warnings.append(f"kept, though the config's model has no such tensors: {summary(found.unexpected)}")
    if found.unconverted:
        account.warnings.append(
            "the tensors keep the names that they have in memory, as publishing this model does more than move their "
            "values. transformers loads them; for other engines, load the output with it and save it again"
        )
    return dict(found.tensors)


def _publication(tensors: Nodes, config: Config, without_frozen: bool) -> Publication | None:
    recipe = recipe_for(config)
    if recipe and (found := by_recipe(tensors, config, recipe)):
        return found
    missing = missing_from(tensors, config, recipe) if recipe else []
    if missing and without_frozen:
        return Publication(tensors=tensors, missing=missing)
    from weightsmith.plan.publishing.by_transformers import by_transformers

    found = by_transformers(tensors, config)
    if found and not (found.missing and "auto_map" in config.raw):  # Its own code may have other names.
        return found
    if recipe is None:
        return None
    ties = _stated_ties(tensors, config)
    return Publication(tensors=_without(tensors, ties), ties=ties, missing=missing)


def _stated_ties(tensors: Nodes, config: Config) -> dict[str, str]:
    return tied_head(tensors, config) if config.values.readable().get("tie_word_embeddings") is True else {}


def _without(tensors: Nodes, names: Collection[str]) -> Nodes:
    return {name: node for name, node in tensors.items() if name not in names}


def _without_a_description(location: str, training: Training, config: Config | None, warnings: list[str]) -> None:
    why = f"{config.path} names no model that transformers or a recipe has" if config else "there is no config.json"
    if training.without_frozen and not training.taken_as_it_is:
        raise InputError(
            f"{location}: was saved with exclude_frozen_parameters, and {why}, so it cannot be told whether weights "
            f"are missing. {'' if config else 'Give one with --config. '}If nothing was frozen, add --from {HF}."
        )
    if config:
        warnings.append(f"{why}, so the tensors keep their names, and none is known to be missing or extra")


def _require_whole(
    found: Publication, tensors: Nodes, location: str, training: Training, config: Config, warnings: list[str]
) -> None:
    if found.missing and training.without_frozen:
        raise InputError(
            f"{location}: frozen weights were left out when it was saved. {len(found.missing)} tensors of "
            f"{config.architecture} are missing: {summary(found.missing, 12)}. {FROZEN_ADVICE}"
        )
    faults = [f"it lacks {summary(found.missing, 8)}"] if found.missing else []
    for name, shape in list(found.misshapen.items())[: 3 * ("quantization_config" not in config.raw)]:
        faults.append(f"{name} is {list(tensors[name].shape)}, expected {list(shape)}")
    fault = f"is not a whole {config.architecture} as {config.path} describes it: {'; '.join(faults)}"
    if faults and not training.taken_as_it_is:
        raise InputError(
            f"{location}: {fault}. The config may be another model's, or frozen weights were left out. Give the "
            f"right one with --config; or add --from {HF} to write these tensors all the same."
        )
    warnings += [f"the source {fault}"] if faults else []


def _is_same_bytes(one: Node, other: Node) -> bool:
    if not isinstance(one, Source) or not isinstance(other, Source):
        return one is other
    return one.tensor.store is other.tensor.store and one.tensor.start == other.tensor.start
