"""A transformers model as a `Model`: its logical weights and blocks, and the modules that run them."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.anatomy.pieces import Anatomy, describe
from weightsmith.reference.model import Block, Model
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.reference.streaming.drafts import draft_blocks
from weightsmith.reference.streaming.internals import Skeleton, text_section
from weightsmith.reference.streaming.lazy import Feed, lazy, unset
from weightsmith.reference.streaming.outline import Tap, taps_of
from weightsmith.reference.streaming.parameters import Supply, sources_of, token_table
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

_WITHOUT_EFFECT = {"dtype", "transformers_version", "use_cache", "auto_map", "eos_token_id", "pad_token_id"}
_CHARACTERS = 128
"""For a model that takes ids and states no vocabulary."""


class Network:
    def __init__(self, skeleton: Skeleton, as_format_1: bool = False, anatomy: Anatomy | None = None) -> None:
        self.skeleton, self.module, self.as_format_1 = skeleton, skeleton.module, as_format_1
        self.sources: Mapping[str, Supply] = sources_of(skeleton, as_format_1)
        self.anatomy = anatomy
        if anatomy:
            weights = self._described(part for source in self.sources.values() for part in source.parts)
            self.sources = {
                name: replace(source, parts=tuple(weights[part.name] for part in source.parts))
                for name, source in self.sources.items()
            }
        self.taps: Sequence[Tap] = taps_of(self.module, self.sources, as_format_1)
        self.constants = [name for name in skeleton.saved if name not in self.sources]
        """The saved buffers that are no logical weights."""
        self.entry = _entry(self.module)
        """The module that is called."""
        arguments = inspect.signature(self.entry.forward).parameters.values()
        named = (each.name for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        self.takes = frozenset(named) - {"labels"}
        self._feed: Feed | None = None

    def again(self) -> "Network":
        return Network(self.skeleton.again(), self.as_format_1, self.anatomy)

    def _described(self, weights: Iterable[Weight]) -> dict[str, Weight]:
        def section(name: str) -> Any:
            return getattr(self.module.config, f"{name}_config") if name else text_section(self.module.config)

        assert self.anatomy
        return describe({weight.name: weight for weight in weights}, self.anatomy.pieces, section)

    @cached_property
    def _drafts(self) -> list[Block]:
        if not (self.anatomy and self.anatomy.drafts):
            return []
        main = {weight.name: weight for tap in self.taps for weight in tap.block.own}
        blocks = draft_blocks(self.skeleton, self.anatomy.drafts, main)
        return [replace(block, own=tuple(self._described(block.own).values())) for block in blocks]

    @cached_property
    def _ties_its_head(self) -> bool:
        groups = (
            {self.sources[name].parts[0].role for name in names if name in self.sources} for names in self.skeleton.ties
        )
        return any({EMBEDDING_ROLE, HEAD_ROLE} <= roles for roles in groups)

    @cached_property
    def _other_tables(self) -> list[str]:
        modules, tokens = self.module.named_modules(), token_table(self.entry)
        tables = {f"{path}.weight": each for path, each in modules if isinstance(each, torch.nn.Embedding)}
        embedding = {name for name, each in tables.items() if each is tokens}
        embedding.update(*[names for names in self.skeleton.ties if not embedding.isdisjoint(names)])
        return [self.sources[name].parts[0].name for name in tables if name in self.sources and name not in embedding]

    @cached_property
    def settings(self) -> dict[str, Any]:
        described = json.loads(self.module.config.to_json_string(use_diff=False))
        return {key: value for key, value in described.items() if key not in _WITHOUT_EFFECT and key[0] != "_"}

    def model(self) -> "StreamedModel":
        table, text = token_table(self.entry), text_section(self.entry.config)
        stated = getattr(text, "vocab_size", None)
        vocabulary = table.num_embeddings if table else stated if isinstance(stated, int) else _CHARACTERS
        positions = getattr(text, "max_position_embeddings", None)
        blocks = [*(tap.block for tap in self.taps), *self._drafts]
        return StreamedModel(
            vocabulary if "input_ids" in self.takes else 0,
            positions if isinstance(positions, int) and positions > 1 else None,
            {weight.name: weight for block in blocks for weight in block.own},
            blocks=blocks,
            tables=self._other_tables,
            tied=self._ties_its_head,
            network=self,
        )

    def feed(self, reader: Reader, constants: Mapping[str, Tensor]) -> Feed:
        """Readies the modules for a run. The first one fills them, so that an outline alone costs no memory."""
        if self._feed is None:
            feed, skeleton = Feed(Run(reader)), self.skeleton
            own = skeleton.initial([*skeleton.unsaved, *self.constants])
            for name in (*skeleton.unsaved, *self.constants):
                like = self.module.get_parameter_or_buffer(name)
                skeleton.put(name, own[name].to(reader.device) if name in own else unset(name, feed, like))
            for name, source in self.sources.items():
                skeleton.put(name, lazy(name, feed, source, skeleton.saved[name]))
            self._feed = feed
        for name, values in constants.items():
            rounded = reader.rounding.constant(self.skeleton.published(name), values) if reader.rounding else values
            self.skeleton.put(name, rounded.to(reader.device, self.skeleton.saved[name].dtype))
        self.module.train().eval()  # Some modules keep what they derive from weights until their mode changes.
        self._feed.read.clear()
        return self._feed


def _entry(module: Any) -> Any:
    """A model that only generates, through several others in turn, is entered at the first of those."""
    models = (each for each in module.modules() if hasattr(each, "can_generate"))
    return next(filter(has_forward, models), module)


def has_forward(module: Any) -> bool:
    return type(module).forward is not torch.nn.Module.forward


@dataclass
class StreamedModel(Model):
    network: Network = field(kw_only=True)
    constants: dict[str, Tensor] = field(default_factory=dict)
    """The values of the network's constants, as far as the layout has found them."""
