"""The family of any model that transformers has, or that brings its own code."""

import json
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import transformers

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference import transformers_config
from weightsmith.reference.anatomy.pieces import Anatomy
from weightsmith.reference.binding import Binding, Layout
from weightsmith.reference.family import Family
from weightsmith.reference.model import Model
from weightsmith.reference.programs.program import Program
from weightsmith.reference.programs.streamed import StreamedProgram
from weightsmith.reference.programs.unrun import UnrunProgram
from weightsmith.reference.settings import Settings
from weightsmith.reference.streaming.internals import Skeleton, native_class, own_class
from weightsmith.reference.streaming.network import Network, StreamedModel
from weightsmith.reference.streaming.published import as_transformers_loads, hold_constant
from weightsmith.reference.transformers_config import CannotLoad, Refused, version


def streamed_family(
    checkpoint: Checkpoint,
    layouts: Mapping[str, Layout],
    anatomy: Anatomy | None,
    trust_remote_code: bool,
    as_format_1: bool,
) -> Family:
    """`layouts` are those besides `hf`."""
    folder = checkpoint.folder if trust_remote_code else None

    @cache
    def network(raw: str) -> Network:
        try:
            kind, config = _class_of(Config.of(json.loads(raw), checkpoint.config.path))
            # Another class may have other modules under the same names.
            described = kind is getattr(transformers, checkpoint.config.architecture, None)
            return Network(Skeleton(kind, config), as_format_1, anatomy if described else None)
        except Refused as refusal:
            raise CannotLoad(f"{checkpoint.location}: {version()} cannot load it ({refusal}).") from None

    def _class_of(config: Config) -> tuple[Any, Any]:
        return _chosen_class(checkpoint.location, config, folder, as_format_1)

    def build(config: Settings) -> Model:
        found = network(json.dumps(config.config.raw))
        config.used.update(found.settings)
        return found.model()

    own = {name: partial(_bind, layout, anatomy) for name, layout in layouts.items()}
    origin = f"{version()} in float32"
    return Family(build, {HF: as_transformers_loads, **own}, True, origin, _programs, streamed=True)


def _chosen_class(location: str, config: Config, code: Path | None, causal: bool) -> tuple[Any, Any]:
    raw = dict(config.raw)
    if code and isinstance(raw.get("auto_map"), dict):
        return own_class(raw, config.architecture, code)
    named = getattr(getattr(transformers, config.architecture, None), "config_class", None)
    raw["model_type"] = raw.get("model_type") or (named and named.model_type)
    if not transformers_config.is_native(raw):
        remote = "run its own code with --trust-remote-code, or " if "auto_map" in raw else ""
        raise CannotLoad(
            f"{location}: cannot judge it, as neither the reference nor {version()} has {config.architecture}. "
            f"To proceed, {remote}supply a family with --plugin FILE."
        )
    if causal:
        return transformers_config.causal_class(transformers_config.read(raw))
    return native_class(raw, config.architecture)


def _programs(binding: Binding) -> list[Program]:
    model = binding.model
    assert isinstance(model, StreamedModel)
    main = StreamedProgram.without(model, binding.lacking)
    drafts = [block for block in model.blocks if block.draft]
    return [main, UnrunProgram(drafts, main.naming)] if drafts else [main]


def _bind(layout: Layout, anatomy: Anatomy | None, binding: Binding) -> None:
    """A layout binds weights. A saved buffer that is none is taken from the one tensor whose name ends as its own."""
    model, config = binding.model, binding.config.config
    assert isinstance(model, StreamedModel)
    if anatomy and not model.network.anatomy:
        raise CannotLoad(
            f"{config.path}: its model_type makes transformers build {type(model.network.module).__name__}, and its "
            f"architectures name {config.architecture}. Correct the one that is stale."
        )
    layout(binding)
    for name in model.network.constants:
        ending = model.network.skeleton.published(name).partition(".")[2]
        found = [tensor for held, tensor in binding.headers.items() if ending and held.endswith(ending)]
        if len(found) == 1 and found[0].shape == model.network.skeleton.saved[name].shape:
            hold_constant(binding, name, found[0])
