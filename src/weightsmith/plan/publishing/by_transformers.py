"""Publishes a state dict by the rules that `save_pretrained` follows. Importing them takes seconds."""

import re
from collections.abc import Collection
from typing import Any

from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.leftovers import is_leftover
from weightsmith.plan.empty_model import empty_model, hushed
from weightsmith.plan.nodes import Node
from weightsmith.plan.publishing.outline import Nodes, Publication
from weightsmith.plan.publishing.tracing import traced


def by_transformers(tensors: Nodes, config: Config) -> Publication | None:
    """None where transformers has no such model of its own. A checkpoint's code is never run."""
    with hushed():
        model = empty_model(config, len(tensors))
        return None if model is None else _Saving(model).of(tensors)


class _Saving:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.shapes = {name: tuple(each.shape) for name, each in model.state_dict().items() if hasattr(each, "shape")}
        self.tied: dict[str, str] = model.get_expanded_tied_weights_keys(all_submodels=True)
        rules = get_model_conversion_mapping(model)
        self.renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        self.converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]

    def of(self, tensors: Nodes) -> Publication:
        """Older releases had other names in memory, often the published ones. Such tensors stay as they are."""
        loaded_as = {name: self._parameter(name) for name in tensors}
        stored_as = {parameter: name for name, parameter in loaded_as.items()}
        ties = {stored_as[a]: stored_as[b] for a, b in self.tied.items() if a != b and {a, b} <= stored_as.keys()}
        own = {name: node for name, node in tensors.items() if name in self.shapes and name not in ties}
        misshapen = {
            name: self.shapes[name]
            for name, node in own.items()
            if node.shape != self.shapes[name] and name not in self.tied
        }
        unsaved = self.model._keys_to_ignore_on_save or ()
        converted, unconverted = self._converted({name: node for name, node in own.items() if name not in unsaved})
        others = {name: node for name, node in tensors.items() if name not in own and name not in ties}
        return Publication(
            tensors={**others, **converted},
            ties=ties,
            missing=self._missing(stored_as.keys(), is_current=not others),
            unexpected=[name for name in others if loaded_as[name] not in self.shapes and not is_leftover(name)],
            misshapen=misshapen,
            unconverted=unconverted,
        )

    def _parameter(self, name: str) -> str:
        if name in self.shapes:
            return name
        prefix = self.model.base_model_prefix
        return str(loading.rename_source_key(name, self.renamings, self.converters, prefix, self.shapes)[0])

    def _missing(self, held: Collection[str], is_current: bool) -> list[str]:
        present = set(held)
        for rule in () if is_current else self.converters:  # A tensor that is cut in several stands for them all.
            first, *others = rule.target_patterns
            present |= {name.replace(first, other) for name in held if first in name for other in others}
        present |= {leader for follower, leader in self.tied.items() if follower in present}
        present |= {follower for follower, leader in self.tied.items() if leader in present}
        may_lack = self.model._keys_to_ignore_on_load_missing or ()
        return [name for name in self.shapes if name not in present and not any(re.search(p, name) for p in may_lack)]

    def _converted(self, tensors: Nodes) -> tuple[dict[str, Node], list[str]]:
        def revert(state: dict[str, Any]) -> dict[str, Any]:
            return dict(loading.revert_weight_conversion(self.model, state))

        if (whole := traced(revert, tensors)) is not None:
            return whole, []
        return dict(tensors), list(tensors)
