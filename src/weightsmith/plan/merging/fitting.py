"""Applies an adapter to a base's parameters under one guess at their names, and notes whatever does not fit."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from weightsmith.checkpoint.adapters.adapter import Adapter, Factors
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.plan.merging import updates
from weightsmith.plan.merging.arithmetic import RowsReplaced
from weightsmith.plan.merging.facts import ModelFacts, turned_blocks, vocabulary_tensors
from weightsmith.plan.merging.holdings import HeldByExpert, HeldModel
from weightsmith.plan.merging.naming import NESTED, best_prefix, ends_with, left_out, owner
from weightsmith.plan.nodes import Node, Source

_MOST_TO_PERMUTE = 5
_FOLLOWS_THE_MODULE = (0, 19)
"""Earlier releases of peft took all packed experts for [in, out]."""


class AdapterFit:
    def __init__(self, adapter: Adapter, held: HeldModel, facts: ModelFacts, config: Config) -> None:
        self.adapter, self.settings, self.held, self.facts = adapter, adapter.settings, held, facts
        self.prefix = best_prefix(adapter, [*held.values, *held.unreachable])
        self.changed: dict[str, Node] = {}
        self.absent: list[str] = []
        """What the adapter has and the base lacks."""
        self.misfits: dict[str, str] = {}
        self.guesses: list[str] = []
        """What was assumed, and transformers would know."""
        self.by_token = vocabulary_tensors(held.values, config)
        self._turned_blocks = turned_blocks(held.values)
        self._members: dict[str, list[str]] = {}
        for name in [*held.values, *held.unreachable]:
            self._members.setdefault(owner(name), []).append(name)
        by_stored = {held.stored_name(name): name for name in held.values}
        self._ties = {by_stored[a]: by_stored[b] for a, b in facts.ties.items() if a in by_stored and b in by_stored}
        self._covered: set[str] = set()
        self._replace_tensors()
        # A targeted embedding's own weight is saved too, which does not show that its factors are there.
        self._covered = set(filter(self._is_saved, [*self.changed, *self.misfits]))
        self._replace_rows()
        self._add_factors()
        if not facts.sure_of_ties and any(name in self.changed for name in self.by_token):
            ties = [f"{name} is tied to {shared}" for name, shared in facts.ties.items()]
            self.guesses += ties or ["the head is not tied to the embedding"]
        self.untrained = [] if self.absent else list(left_out(self.settings, held.values, self.prefix, self._covered))

    @property
    def problems(self) -> int:
        return len(self.absent) + len(self.misfits) + len(self.untrained)

    def value(self, name: str) -> Node:
        if how := self.held.unreachable.get(name):
            raise ValueError(f"transformers computes it on loading ({how}), which cannot be undone here")
        node = self.changed.get(name) or self.held.values[name]
        if node.dtype not in FLOATS:
            raise ValueError(f"the base holds it as {LONG_NAME[node.dtype]}")
        return node

    def _has(self, name: str) -> bool:
        return name in self.held.values or name in self.held.unreachable

    @contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        self._covered.add(name)
        try:
            yield
        except ValueError as error:
            self.misfits[name] = str(error)

    def _assume_unchanged(self, name: str) -> None:
        """Some models turn their packed experts as they load them."""
        if not self.held.as_loaded:
            self.guesses.append(f"{name} is loaded as it is stored")

    def _tied_to(self, name: str) -> list[str]:
        shared = self._ties.get(name, name)
        return [each for each in (shared, *self._ties) if self._ties.get(each, each) == shared and each != name]

    def _is_a_copy(self, name: str) -> bool:
        """peft trains a copy of each of `modules_to_save`, which is thus no longer tied."""
        saved = owner(self.prefix.back(name) or name).endswith(tuple(self.settings.modules_to_save or ()))
        return (saved or self.adapter.base is None) and not self.settings.ensure_weight_tying

    def _replace_tensors(self) -> None:
        for own, tensor in self.adapter.replacements.items():
            if not self._has(name := self.prefix.parameter(own)):
                self.absent.append(own)
                continue
            with self._changing(name):
                old = self.held.values.get(name) or self.value(name)
                resized = name in self.by_token and tensor.shape[1:] == old.shape[1:] and any(tensor.shape[:1])
                if tensor.shape != old.shape and not resized:
                    raise ValueError(f"the base's is {list(old.shape)}, and the adapter's {list(tensor.shape)}")
                if tensor.dtype != old.dtype and not {tensor.dtype, old.dtype} <= set(FLOATS):
                    raise ValueError(f"the base's is {LONG_NAME[old.dtype]}, the adapter's {LONG_NAME[tensor.dtype]}")
                self.changed[name] = Source(tensor)
                if len(old.shape) == 3 and not name.endswith("weight"):
                    self._assume_unchanged(name)
        for name, node in list(self.changed.items()):
            for other in () if self._is_a_copy(name) else self._tied_to(name):
                self.changed.setdefault(other, node)

    def _is_saved(self, name: str) -> bool:
        return any(f"{each}." in (self.prefix.back(name) or name) for each in self.settings.modules_to_save or ())

    def _replace_rows(self) -> None:
        rows = {f"{self.prefix.module(own)}.weight": (own, each) for own, each in self.adapter.token_rows.items()}
        for name, shared in self._ties.items():  # A tied head follows the embedding, but not the other way round.
            if shared in rows and not self._is_saved(name):
                rows.setdefault(name, rows[shared])
        for name, (own, tensor) in rows.items():
            if not self._has(name):
                self.absent.append(own)
                continue
            with self._changing(name):
                weight, indices = self.value(name), self._indices(own) or self._indices(owner(self._ties.get(name, "")))
                if len(weight.shape) != 2 or tensor.shape != (len(indices), weight.shape[1]):
                    found = f"the adapter has rows of {list(tensor.shape)} for {len(indices)} tokens"
                    raise ValueError(f"the base's is {list(weight.shape)}, and {found}")
                if beyond := [index for index in indices if not 0 <= index < weight.shape[0]]:
                    raise ValueError(f"it has {weight.shape[0]} rows, but token {beyond[0]} was trained")
                self.changed[name] = RowsReplaced(weight, Source(tensor), indices)

    def _indices(self, module: str) -> list[int]:
        stated = self.settings.trainable_token_indices or []
        if isinstance(stated, list):
            return stated
        return next((indices for key, indices in stated.items() if module.endswith(key)), [])

    def _add_factors(self) -> None:
        modules: dict[str, list[Factors]] = {}
        for name in sorted(self.adapter.factors, key=lambda name: -name.count(NESTED)):  # The innermost came first.
            modules.setdefault(name.replace(NESTED, ""), []).append(self.adapter.factors[name])
        for own, pairs in modules.items():
            module = self.prefix.module(own)
            members = {name: own + name.removeprefix(module) for name in self._members.get(module, ())}
            targets = [name for name in members if ends_with(members[name], self.settings.target_parameters)]
            weights = [name for name in members if name.endswith((".weight", ".in_proj_weight"))]
            if weights and not targets and len(pairs) == 1:
                self._add_to_module(weights[0], own, pairs[0])
                continue
            if self.settings.target_parameters is None and self.settings.target_modules is None:
                targets = [name for name in members if not name.endswith("bias")]
            if len(targets) == len(pairs):
                self._add_to_parameters({name: members[name] for name in targets}, pairs)
            else:
                self.absent.append(own)

    def _add_to_module(self, name: str, own: str, factors: Factors) -> None:
        rank, scale = updates.rank_and_scale(self.settings, own)
        with self._changing(name):
            weight = self.value(name)
            updates.require_fit(factors, weight.shape, rank)
            ways = updates.orientations(factors, weight.shape) if len(weight.shape) == 2 else [False]
            turned = ways[0] if len(ways) == 1 else self._is_turned(name)
            if ways == [True] and not factors.embedding and not self._is_turned(name):
                if self.facts.turned is not None:
                    raise ValueError(f"the base's is {list(weight.shape)}, and the adapter's is its transpose")
                self.guesses.append(f"{name} is [in, out]")
            self.changed[name] = updates.merged_weight(weight, factors, scale, turned)
            if factors.bias:
                bias = name.removesuffix("weight") + "bias"
                self.changed[bias] = updates.merged_bias(self.value(bias) if self._has(bias) else None, factors, scale)

    def _is_turned(self, name: str) -> bool:
        """peft goes by each module's class, and saves only the last one's `fan_in_fan_out`."""
        if self.facts.turned is not None:
            return name in self.facts.turned
        if (shown := self._turned_blocks.get(owner(owner(name)))) is not None:
            return shown
        if self.settings.fan_in_fan_out:
            self.guesses.append(f"{name} is [in, out]")
        return self.settings.fan_in_fan_out

    def _add_to_parameters(self, targets: dict[str, str], pairs: Sequence[Factors]) -> None:
        """Their keys do not name the parameters, which come in the module's order."""
        self._covered.update(targets)
        known = self.held.as_loaded or all(isinstance(self.held.holdings[name], HeldByExpert) for name in targets)
        with self._changing(next(iter(targets))):
            shapes = {name: self.value(name).shape for name in targets}
            for name in (name for name in targets if not known and len(shapes[name]) > 2):
                self._assume_unchanged(name)

            def ways(name: str, factors: Factors) -> list[bool]:
                return updates.orientations(factors, shapes[name], len(shapes[name]) == 3)

            orders = itertools.permutations(pairs) if len(pairs) <= _MOST_TO_PERMUTE else ()
            fitting = [order for order in orders if all(map(ways, targets, order))]
            if not known and len(pairs) > 1 and len(fitting) != 1:
                raise ValueError("the shapes do not show which factors belong to which of its module's parameters")
            chosen = dict(zip(targets, fitting[0] if fitting else pairs, strict=True))
            evident = [
                way[0] for name in targets if len(shapes[name]) == 3 and len(way := ways(name, chosen[name])) == 1
            ]
            for name, factors in chosen.items():
                packed = len(shapes[name]) == 3
                rank, scale = updates.rank_and_scale(self.settings, targets[name])
                with self._changing(name):
                    updates.require_fit(factors, shapes[name], rank, packed)
                    way = ways(name, factors)
                    turned = way[0] if len(way) == 1 or not packed else self._are_experts_turned(name, evident, known)
                    merge = updates.merged_experts if packed else updates.merged_weight
                    self.changed[name] = merge(self.value(name), factors, scale, turned)

    def _are_experts_turned(self, name: str, evident: Sequence[bool], known: bool) -> bool:
        """For square ones. A module's parameters all lie the same way."""
        if evident:
            return evident[0]
        release = tuple(map(int, re.findall(r"\d{1,9}", self.settings.peft_version or "")[:2]))
        if not (known and release):
            raise ValueError("it is square, and neither the base nor a peft_version shows which axis is the input")
        return release < _FOLLOWS_THE_MODULE or name in (self.facts.turned or ())
