"""Binds an `hf` folder by transformers' own rules for loading it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NoReturn

import torch
from torch import Tensor

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.leftovers import ANY_LEFTOVER
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference import drafts
from weightsmith.reference.assembly import Assembly, Misfit, constant, join_rows
from weightsmith.reference.binding import Binding
from weightsmith.reference.published import FUSED_EXPERTS, optional_drafts, packed_experts
from weightsmith.reference.renames import changed_prefix
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.stored import Stored
from weightsmith.reference.streaming.conversions import ConvertedOnLoad
from weightsmith.reference.streaming.internals import Delivery
from weightsmith.reference.streaming.network import StreamedModel
from weightsmith.reference.streaming.parameters import Supply
from weightsmith.reference.transformers_config import Refused
from weightsmith.reference.weight import Weight

_FOR_TRAINING = re.compile(r"masked_spec_embed$")


def as_transformers_loads(binding: Binding) -> None:
    assert isinstance(binding.model, StreamedModel)
    _Published(binding, binding.model).bind()


def hold_constant(binding: Binding, name: str, tensor: StoredTensor) -> None:
    assert isinstance(binding.model, StreamedModel)
    binding.model.constants[name] = read_tensor(tensor)
    binding.constants[tensor.name] = binding.model.network.skeleton.published(name)
    binding.tolerated.add(tensor.name)


class _Published:
    def __init__(self, binding: Binding, model: StreamedModel) -> None:
        self.binding, self.model, self.network = binding, model, model.network
        self.skeleton, self.sources = model.network.skeleton, model.network.sources
        self.found: set[str] = set()
        """The parameters that the file gives."""

    def bind(self) -> None:
        deliveries = self.skeleton.deliveries(self.binding.headers)
        for name, delivery in deliveries.items():
            if name not in self.sources:
                self._constant(name, delivery)
            elif delivery.converter is None:
                self._hold(name, delivery.sources[0])
            elif not (self._dealt_experts(delivery) or self._experts_one_by_one(name, delivery)):
                self._converted(delivery)
        for names in self.skeleton.ties:
            self._tie([name for name in names if name in self.sources])
        absent = [name for name in self.sources if name not in self.found]
        optional = [name for name in absent if self.skeleton.may_lack(name) or _FOR_TRAINING.search(name)]
        self._fill_in(optional)
        lacking = self._without_pooler(absent)
        absent = [name for name in absent if name not in lacking]
        self._name_as_the_file_would([name for name in absent if name not in optional])
        self._tolerate(nothing_missing=absent == optional)
        self.binding.is_disposable = self._is_disposable
        if draft_blocks := [block for block in self.model.blocks if block.draft]:
            packed_experts(self.binding, FUSED_EXPERTS, default=False, blocks=draft_blocks)
            optional_drafts(self.binding)

    def _without_pooler(self, absent: Sequence[str]) -> Sequence[str]:
        """Many encoders are saved by a class that was told not to build it."""
        own = [name for name in self.sources if name.startswith("pooler.")]
        if not own or not set(own) <= set(absent) or not self.skeleton.takes_option("add_pooling_layer"):
            return ()
        self.binding.do_without(own)
        self.binding.warnings.append("it has no pooler. transformers draws one at random, which spoils pooler_output.")
        return own

    def _constant(self, name: str, delivery: Delivery) -> None:
        tensor = self.binding.headers[delivery.sources[0]]
        if tensor.shape == self.skeleton.saved[name].shape:
            hold_constant(self.binding, name, tensor)

    def _hold(self, parameter: str, name: str) -> None:
        source = self.sources[parameter]
        if source.expert is not None:
            name = _with_index(name, source.expert)
        self.binding.put(self._stored(parameter, name))
        self.found.add(parameter)

    def _stored(self, parameter: str, name: str) -> Stored:
        source, shape = self.sources[parameter], tuple(self.skeleton.saved[parameter].shape)
        if source.transposed:
            return Stored(name, source.parts, shape=shape, arrange=torch.t)
        return Stored(name, source.parts, shape=None if shape else ())

    def _dealt_experts(self, delivery: Delivery) -> bool:
        """The file numbers the experts of several parameters in one run."""
        try:
            dealt = self.skeleton.dealt_experts(delivery)
        except Refused:  # Some are missing, which converting them will report.
            return False
        if any(len(experts) != self.sources[name].parts[0].experts for name, experts in dealt.items()):
            return False
        for parameter, experts in dealt.items():
            for part, names in zip(self.sources[parameter].parts, zip(*experts, strict=True), strict=True):
                template = _with_index(names[0])
                renumbered = template.replace("{e}", "0") != names[0]
                stored = self.binding.hold(f"{template} as {parameter}" if renumbered else template, part)
                for expert, name in enumerate(names if renumbered else ()):
                    self.binding.assemblies[stored.name_of(expert)] = Assembly([name], itemgetter(name))
        self.found.update(dealt)
        return bool(dealt)

    def _experts_one_by_one(self, parameter: str, delivery: Delivery) -> bool:
        parts, patterns = self.sources[parameter].parts, delivery.converter.source_patterns
        if "{e}" not in parts[0].name or len(parts) != len(patterns):
            return False
        example = next(iter(delivery.by_pattern.values()))[0]
        for part in parts:  # The file's own start of the name, and the part's end.
            self.binding.hold(_with_index(example).partition("{e}")[0] + "{e}" + part.name.partition("{e}")[2], part)
        self.found.add(parameter)
        return True

    def _converted(self, delivery: Delivery) -> None:
        names, first = delivery.sources, delivery.parameter
        try:
            converted = ConvertedOnLoad(self.skeleton, delivery, self.binding.headers)
        except Misfit as misfit:
            self._hold(first, names[0])
            self.binding.assemblies[names[0]] = Assembly(names, partial(_raise, misfit))
            return
        targets = [name for name in converted.results if name in self.sources]
        self.found.update(targets)
        sources = [self.sources[name] for name in targets]
        if (
            delivery.turns_matrices and converted.experts and _is_one_stack(sources) and not converted.changes_nothing
        ):  # Its scales, if any, are turned too.
            (weight,) = sources[0].parts
            turned = Weight(weight.name, weight.shape[::-1], experts=weight.experts)
            self.binding.hold(names[0], weight, transposed=True, cut=(turned,))
            return
        if _can_share_a_tensor(sources, bool(converted.experts)):
            self.binding.put(Stored(names[0], tuple(part for source in sources for part in source.parts)))
            if delivery.does("Concatenate"):
                self.binding.assemblies[names[0]] = Assembly(names, join_rows)
            elif not (delivery.does("Chunk", "Split") or converted.changes_nothing):
                self.binding.assemblies[names[0]] = Assembly(names, partial(converted.tensor, targets))
            return
        for index, target in enumerate(targets):
            name = f"{names[0]} as {target}" if index else names[0]
            self.binding.put(self._stored(target, name))
            self.binding.assemblies[name] = Assembly(names, partial(converted.tensor, [target]))

    def _tie(self, names: Sequence[str]) -> None:
        """transformers keeps apart those that the file holds apart."""
        held = [self.binding.stored[self.sources[name].parts[0].name] for name in names if name in self.found]
        leader = held[0] if held else self.binding.stored[self.sources[names[0]].parts[0].name] if names else None
        for name in (name for name in names if name not in self.found and leader):
            assert leader
            self.binding.put(replace(leader, parts=self.sources[name].parts))
            self.found.update([name] if held else ())
        tensors = [self.binding.headers[each.name] for each in held if each.name in self.binding.headers]
        if other := next((each for each in tensors[1:] if not same_values(each, tensors[0])), None):
            self.binding.warnings.append(
                f"the config ties {other.name} to {tensors[0].name}, and they differ. transformers then keeps both, "
                "where an engine may take only one."
            )

    def _fill_in(self, parameters: Sequence[str]) -> None:
        """What the model may compute for itself. Zeros stand in where it would draw at random."""
        once, again = (self.skeleton.initial(parameters, seed) for seed in (0, 1))
        for parameter in parameters:
            source = self.sources[parameter]
            values: Tensor | None = once.get(parameter)
            name = source.parts[0].name
            if values is None or not values.equal(again[parameter]):
                values = torch.zeros(self.skeleton.saved[parameter].shape)
                self.binding.warnings.append(
                    f"{name} is absent, as this model allows. transformers draws it at random."
                )
            self.binding.put(self._stored(parameter, name))
            self.binding.assemblies[name] = Assembly((), partial(constant, name, values))

    def _name_as_the_file_would(self, parameters: Sequence[str]) -> None:
        held = (self.binding.stored[part.name] for name in self.found for part in self.sources[name].parts)
        prefixes = Counter(changed_prefix(stored.name, stored.parts[0].name) for stored in held) if parameters else {}
        own, published = max(prefixes, key=lambda each: prefixes[each], default=None) or ("", "")
        for parameter in parameters:
            for part in self.sources[parameter].parts:
                stored = self.binding.stored[part.name]
                if stored.name.startswith(published) and stored.name not in self.binding.headers:
                    self.binding.put(replace(stored, name=own + stored.name.removeprefix(published)))

    def _tolerate(self, nothing_missing: bool) -> None:
        """What transformers passes over: drafts, saved masks, and the modules of another task beside the layers."""
        config = self.binding.config.config
        held = {name for stored in self.binding.tensors() for name in stored.names()}
        held -= {name for name in held if drafts.is_draft(name, config)} if self.network.anatomy else set()
        held.update(name for assembly in self.binding.assemblies.values() for name in assembly.sources)
        modules, has_drafts = {name.rpartition(".")[0] for name in held}, drafts.announced(config)
        self.binding.ignore(ANY_LEFTOVER)
        self.binding.tolerated.update(
            name
            for name in self.binding.headers.keys() - held
            if self.skeleton.passes_over(name)
            or (has_drafts and drafts.is_draft(name, config))
            or (nothing_missing and name.rpartition(".")[0] not in modules and not re.search(r"\.[0-9]+\.", name))
        )

    def _is_disposable(self, name: str) -> bool:
        """A saved mask or table among the modules that run. transformers also passes over drafts and whole towers."""
        if not self.skeleton.passes_over(name) or drafts.is_draft(name, self.binding.config.config):
            return False
        module = name.rpartition(".")[0]
        beside = module.rpartition(".")[0] if re.search(r"\.[0-9]+\..+\.", module) else module
        return any(held.startswith(f"{beside}.") for held in self.binding.headers)


def _with_index(name: str, expert: int | None = None) -> str:
    """With `{e}` for the last number that may be an expert's."""
    return re.sub(rf"(.*[._]){'[0-9]+' if expert is None else expert}\.", r"\1{e}.", name, count=1)


def _is_one_stack(sources: Sequence[Supply]) -> bool:
    return [bool(part.experts) for source in sources for part in source.parts] == [True]


def _can_share_a_tensor(sources: Sequence[Supply], by_expert: bool) -> bool:
    kinds = {(part.shape[1:], part.experts) for source in sources for part in source.parts}
    several_with_experts = len(sources) > 1 and any(experts for _, experts in kinds) and not by_expert
    return (
        len(kinds) == 1
        and not several_with_experts
        and not any(source.transposed or source.expert is not None for source in sources)
    )


def _raise(misfit: Misfit, tensors: Mapping[str, object]) -> NoReturn:
    raise misfit
