"""Asks transformers how it loads a base. That imports torch, so it is asked only when the files cannot tell."""

from collections.abc import Mapping, Sequence
from typing import Any

from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.pytorch_utils import Conv1D

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.empty_model import empty_model, hushed
from weightsmith.plan.merging.facts import ModelFacts
from weightsmith.plan.merging.holdings import (
    HeldAsItIs,
    HeldByExpert,
    HeldInParts,
    HeldModel,
    Holding,
    Nodes,
    are_even,
)


def as_loaded(tensors: Nodes, config: Config) -> tuple[HeldModel, ModelFacts] | None:
    """None where transformers has no such model of its own."""
    with hushed():
        if (model := empty_model(config, len(tensors))) is None:
            return None
        return _Loading(model).of(tensors)


class _Loading:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.shapes: dict[str, Shape] = {name: tuple(each.shape) for name, each in model.state_dict().items()}
        rules = get_model_conversion_mapping(model)
        self.renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        self.converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]

    def of(self, tensors: Nodes) -> tuple[HeldModel, ModelFacts]:
        sources: dict[str, dict[str | None, list[str]]] = {}
        for name in sorted(tensors, key=loading.dot_natural_key):
            parameter, pattern = self._destination(name)
            if parameter in self.shapes:
                sources.setdefault(parameter, {}).setdefault(pattern, []).append(name)
        holdings: dict[str, Holding] = {}
        unreachable: dict[str, str] = {}
        for parameter, by_pattern in sources.items():
            if None in by_pattern:
                holdings[parameter] = HeldAsItIs(parameter, by_pattern[None][0], tensors[by_pattern[None][0]])
                continue
            rule = self._converter(next(iter(by_pattern.items())))
            groups = [{name: tensors[name] for name in by_pattern.get(each, ())} for each in rule.source_patterns]
            first = rule.target_patterns[0]
            targets = [parameter.replace(first, each) for each in rule.target_patterns]
            if holding := self._converted(targets, groups, rule.operations):
                holdings[parameter] = holding
            else:
                unreachable |= dict.fromkeys(targets, ", ".join(type(step).__name__ for step in rule.operations))
        ties = self._ties(holdings)
        in_order = [holdings[name] for name in self.shapes if name in holdings]
        held = HeldModel.of(in_order, True, unreachable)
        turned = self._turned()
        return held, ModelFacts(ties, turned | {held.stored_name(name) or name for name in turned})

    def _destination(self, name: str) -> tuple[str, str | None]:
        prefix = self.model.base_model_prefix
        found = loading.rename_source_key(name, self.renamings, self.converters, prefix, self.shapes)
        return (name, None) if found[0] not in self.shapes and name in self.shapes else found

    def _converter(self, taken: tuple[str | None, Sequence[str]]) -> Any:
        """Two parts of a model may have rules with one pattern."""
        pattern, (name, *_) = taken
        for renaming in self.renamings:
            name, _ = renaming.rename_source_key(name)
        return next(rule for rule in self.converters if rule.rename_source_key(name)[1] == pattern)

    def _converted(self, targets: Sequence[str], groups: Sequence[Nodes], steps: Sequence[Any]) -> Holding | None:
        if not all(groups) or not all(target in self.shapes for target in targets):
            return None
        kinds = [(type(step).__name__, getattr(step, "dim", None)) for step in steps]
        parts, shape = {name: node for group in groups for name, node in group.items()}, self.shapes[targets[0]]
        match kinds:
            case [("MergeModulelist", 0)] | [("MergeModulelist", 0), ("Concatenate", 1)] if len(targets) == 1:
                experts = [dict(own) for own in zip(*(group.items() for group in groups), strict=False)]
                is_whole = len(experts) * len(groups) == len(parts) and are_even(experts)
                return HeldByExpert(targets[0], experts) if is_whole else None
            case [("Concatenate" | "Chunk" | "Split", int(axis))]:
                axis %= len(shape)
                sizes = {target: self.shapes[target][axis] for target in targets}
                others = {node.shape[:axis] + node.shape[axis + 1 :] for node in parts.values()}
                fits = others == {shape[:axis] + shape[axis + 1 :]}
                fits = fits and sum(sum(node.shape[axis : axis + 1]) for node in parts.values()) == sum(sizes.values())
                return HeldInParts(sizes, parts, axis) if fits else None
            case [("Transpose", _)] if len(parts) == len(targets) == 1:
                ((name, node),), step = parts.items(), steps[0]
                stays = (getattr(step, "check_dims", False) and node.shape == shape) or len(node.shape) != len(shape)
                return HeldAsItIs(targets[0], name, node, () if stays else (step.dim0, step.dim1))
        return None

    def _ties(self, holdings: dict[str, Holding]) -> Mapping[str, str]:
        """Adds to `holdings` the tied parameters that the files leave out."""
        groups: dict[str, list[str]] = {}
        for name, shared in self.model.get_expanded_tied_weights_keys(all_submodels=True).items():
            groups.setdefault(shared, [shared]).append(name)
        ties: dict[str, str] = {}
        for members in groups.values():
            found = {name: each for name in members if isinstance(each := holdings.get(name), HeldAsItIs)}
            if not found:
                continue
            node = next(iter(found.values())).node
            found |= {name: HeldAsItIs(name, self._saved_as(name), node) for name in members if name not in found}
            holdings |= found
            ties |= {found[name].name: found[members[0]].name for name in members[1:]}
        return ties

    def _saved_as(self, parameter: str) -> str:
        name = parameter
        for rule in reversed(get_model_conversion_mapping(self.model, add_legacy=False)):
            if isinstance(rule, loading.WeightRenaming) and not isinstance(rule, loading.PrefixChange):
                name, _ = rule.reverse_transform().rename_source_key(name)
        return name if self._destination(name) == (parameter, None) else parameter

    def _turned(self) -> set[str]:
        return {
            f"{prefix}.{name}"
            for prefix, module in self.model.named_modules()
            if isinstance(module, Conv1D) or getattr(module, "is_transposed", False)
            for name, _ in module.named_parameters(recurse=False)
        }
