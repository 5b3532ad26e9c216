"""Reads an adapter as peft's layers apply it, into one Change for each weight that it touches."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn, TypeVar

import torch
from torch import Tensor

from weightsmith.checkpoint.adapters.adapter import Adapter, Factors
from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.merging.change import Change, Update
from weightsmith.reference.merging.parameters import ModuleWeight, Parameters
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import read_tensor, torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import HEAD_ROLE, Weight
from weightsmith.support.errors import InputError

_Number = TypeVar("_Number", int, float)
_WRAPPED = ".base_layer"


def changes_of(adapter: Adapter, parameters: Parameters) -> dict[str, Change]:
    """By the logical weight's name."""
    reading = _Reading(adapter, parameters)
    for name, tensor in adapter.replacements.items():
        reading.replace(name, tensor)
    reading.share_replacements()
    for module, rows in adapter.token_rows.items():
        reading.replace_tokens(module, rows)
    for module, factors in adapter.factors.items():
        reading.update(module, factors)
    return reading.changes


def unchanged(parameters: Parameters, weight: Weight) -> Change:
    rows = partial(stored_rows, parameters.base, weight)
    return Change(weight, parameters.base.dtype(weight), rows, rows, decode=parameters.base.stored(weight).decode)


def stored_rows(subject: Subject, weight: Weight, expert: int, start: int, stop: int) -> Tensor:
    """Without a norm's offset and the like: adding 1 would lose the last bits of a small number."""
    reader, stored = subject.reader, subject.stored(weight)
    if stored.arithmetic:
        reader = replace(reader, stored={weight.name: replace(stored, offset=0.0, logarithm=False, exponential=False)})
    return reader.rows(weight, expert, start, stop).cpu()


class _Reading:
    def __init__(self, adapter: Adapter, parameters: Parameters) -> None:
        self.adapter, self.settings, self.parameters = adapter, adapter.settings, parameters
        self.changes: dict[str, Change] = {}
        self._replaced: dict[Weight, StoredTensor] = {}

    def replace(self, name: str, tensor: StoredTensor) -> None:
        parameter = self._find(name)
        first, copies = parameter.parts[0], parameter.parts[0].copies if parameter.expert is None else 1
        resized = first.rows == self.parameters.base.model.vocabulary and tensor.shape[1:] == first.shape[1:]
        if not resized and math.prod(tensor.shape) != copies * parameter.rows * first.columns:
            self._refuse(f"its {name} is {list(tensor.shape)}, and the base's is {list(first.shape)}")
        height = tensor.shape[0] if resized else parameter.rows
        for part, top in parameter.placed():
            change, rows = self._change(part), partial(_replacing_rows, tensor, parameter, height, top)
            if resized and height != part.rows:
                change = replace(change, weight=replace(part, shape=tensor.shape), base=None)
            self.changes[part.name] = replace(change, start=partial(_for, parameter.expert, rows, change.start))
            self._replaced[part] = tensor

    def share_replacements(self) -> None:
        """Only `modules_to_save` makes a copy. Any other tensor is loaded into the one that its twins use too."""
        for name, tensor in self.adapter.replacements.items() if self.adapter.base else ():
            if not _is_among(name.rpartition(".")[0], self.settings.modules_to_save):
                for twin in self._twins(self._find(name).parts[0]):
                    if twin not in self._replaced:
                        self.replace(twin.name, tensor)

    def _twins(self, weight: Weight) -> list[Weight]:
        return [each for group in self.parameters.ties if weight in group for each in group if each != weight]

    def replace_tokens(self, module: str, tensor: StoredTensor) -> None:
        """peft gives a tied head the embedding's rows, unless it was trained apart; never the reverse."""
        table, stated = self._find(f"{module}.weight").parts[0], self.settings.trainable_token_indices
        if isinstance(stated, dict):
            stated = next((ids for key, ids in stated.items() if module.endswith(key)), next(iter(stated.values())))
        ids, height = torch.tensor(stated or []), self._change(table).weight.rows
        if tensor.shape != (len(ids), table.columns) or not all(0 <= each < height for each in stated or ()):
            self._refuse(f"its trainable_token_indices do not fit the {list(tensor.shape)} rows for {module}")
        apart = {self._find(f"{other}.weight").parts[0] for other in self.adapter.token_rows}
        twins = [each for each in self._twins(table) if each not in apart and table.role != HEAD_ROLE]
        for weight in (table, *(twin for twin in twins if self._start_alike(twin, table))):
            change = self._change(weight)
            self.changes[weight.name] = replace(change, start=partial(_with_rows, change.start, ids, tensor))

    def update(self, wrapper: str, factors: Factors) -> None:
        module = wrapper.replace(_WRAPPED, "")
        targeted = self._targeted_parameter(module, wrapper)
        # torch's MultiheadAttention holds its first matrix itself.
        own = (f"{module}.{leaf}" for leaf in ("weight", "in_proj_weight"))
        name = targeted or next(filter(self.parameters.find, own), f"{module}.weight")
        parameter, pattern_key = self._find(name), targeted or module
        rank = _by_pattern(self.settings.rank_pattern, pattern_key, self.settings.r)
        alpha = _by_pattern(self.settings.alpha_pattern, pattern_key, self.settings.lora_alpha)
        scale = alpha / (math.sqrt(rank) if self.settings.use_rslora else rank)
        first = self._change(parameter.parts[0]).weight
        experts = first.copies if parameter.expert is None else 1
        size = sum(self._change(part).weight.rows for part in parameter.parts), first.columns
        turned = self._turns_experts(module, factors, size) if targeted and experts > 1 else factors.embedding
        outputs, inputs = size[::-1] if turned else size
        found = [(each.shape[0], math.prod(each.shape[1:])) for each in (factors.a, factors.b)]
        if found != [(experts * rank, inputs), (outputs, experts * rank)]:
            wanted = f"[{experts * rank}, {inputs}] and [{outputs}, {experts * rank}]"
            self._refuse(f"its factors for {name} are {list(found[0])} and {list(found[1])}, expected {wanted}")
        self._add(parameter, Update(factors.b, factors.a, scale, alpha, 0, experts, turned, factors.magnitude))
        if factors.bias:
            self._add(self._find(f"{module}.bias"), Update(factors.bias, None, scale, alpha))

    def _turns_experts(self, module: str, factors: Factors, size: tuple[int, int]) -> bool:
        """Before 0.19, peft took all packed experts for [in, out]. Only square ones leave any doubt."""
        if size[0] != size[1]:
            return factors.b.shape[0] == size[1]
        release = [int(number) for number in re.findall("[0-9]{1,9}", self.settings.peft_version or "")]
        return release < [0, 19] or self.parameters.has_turned_experts(module)

    def _targeted_parameter(self, module: str, wrapper: str) -> str | None:
        """The module's first is wrapped innermost, and so has the longest name."""
        targets = self.settings.target_parameters
        own = [n for n in self.parameters.within(module) if _is_among(n, targets)] if targets else []
        depth = wrapper.count(_WRAPPED) if wrapper.endswith(_WRAPPED) else 0
        if depth >= max(len(own), 1):
            self._refuse(f"its target_parameters name {len(own)} of {module}, and it has factors for more")
        return own[-1 - depth] if own else None

    def _add(self, parameter: ModuleWeight, update: Update) -> None:
        for part, top in parameter.placed():
            change = self._change(part)
            experts = range(part.copies) if parameter.expert is None else [parameter.expert]
            added = dict.fromkeys(experts, replace(update, first=top))
            self.changes[part.name] = replace(change, updates={**change.updates, **added})

    def _start_alike(self, one: Weight, other: Weight) -> bool:
        own, theirs = self._replaced.get(one), self._replaced.get(other)
        return own is None or (theirs is not None and same_values(own, theirs))

    def _change(self, weight: Weight) -> Change:
        return self.changes.get(weight.name) or unchanged(self.parameters, weight)

    def _find(self, name: str) -> ModuleWeight:
        return self.parameters.find(name) or self._refuse(f"it changes {name}, which the base does not have")

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"{self.parameters.base.checkpoint.location}: does not fit {self.adapter.base or 'its base'}: {reason}. "
            "Give the model that it was trained on as --base."
        )


def _is_among(name: str, targets: list[str] | None) -> bool:
    return any(f".{name}".endswith(f".{target}") for target in targets or ())


def _by_pattern(patterns: Mapping[str, _Number], name: str, default: _Number) -> _Number:
    return next((value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name)), default)


def _replacing_rows(
    tensor: StoredTensor, parameter: ModuleWeight, height: int, top: int, expert: int, start: int, stop: int
) -> Tensor:
    if parameter.turned:
        return read_tensor(tensor).T[top + start : top + stop].float()
    rows = torch.empty(stop - start, parameter.parts[0].columns, dtype=torch_dtype(tensor.dtype))
    before = (expert if parameter.expert is None else 0) * height + top + start
    tensor.read_into(before * rows.shape[1] * ITEMSIZE[tensor.dtype], rows.view(-1).view(torch.uint8).numpy().data)
    return rows.float()


def _for(only: int | None, own: Rows, others: Rows, expert: int, start: int, stop: int) -> Tensor:
    return (own if only in (None, expert) else others)(expert, start, stop)


def _with_rows(rows: Rows, ids: Tensor, tensor: StoredTensor, expert: int, start: int, stop: int) -> Tensor:
    values, here = rows(expert, start, stop), (start <= ids) & (ids < stop)
    return values.index_copy(0, ids[here] - start, read_tensor(tensor)[here].float()) if here.any() else values
