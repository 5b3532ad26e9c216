"""A Subject for a family that has no equations here: transformers loads it, and says what does not fit."""

import json
import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.leftovers import is_leftover
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.reference import drafts, transformers_model
from weightsmith.reference.binding import Binding
from weightsmith.reference.family import Family
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.model import Model
from weightsmith.reference.programs.whole import WholeProgram
from weightsmith.reference.reader import Reader
from weightsmith.reference.settings import Settings
from weightsmith.reference.storage import Storage, in_memory
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import version
from weightsmith.support.errors import InputError

_WITHOUT_EFFECT = {"dtype", "transformers_version", "use_cache", "auto_map", "eos_token_id", "pad_token_id"}


def load_unbundled(checkpoint: Checkpoint, trust_remote_code: bool) -> Subject:
    obstacles = {
        "it is quantised": checkpoint.config.values.get("quantization_config"),
        "it is split over ranks": checkpoint.rank_files,
        "a float32 copy would not fit in memory": not transformers_model.fits_in_memory(checkpoint),
    }
    if reason := next((text for text, met in obstacles.items() if met), None):
        raise InputError(
            f"{checkpoint.location}: cannot judge it. {checkpoint.config.architecture} is not bundled, and "
            f"transformers cannot stand in because {reason}. Supply a family with --plugin FILE."
        )
    network, info = transformers_model.load_model(checkpoint, trust_remote_code)
    values = _distinct_values(network)
    program = _program(network, values)
    config = Settings(checkpoint.config)
    described = json.loads(network.config.to_json_string(use_diff=False))
    config.used = {k: v for k, v in described.items() if k not in _WITHOUT_EFFECT and not k.startswith("_")}
    binding = Binding.of(program.model, config, checkpoint, SINGLE)
    for name, weight in program.model.weights.items():
        bare = name.removeprefix(f"{network.base_model_prefix}.")
        binding.put(Stored(bare if bare in checkpoint.tensors else name, (weight,)))
    tensors = {binding.stored[name].name: in_memory(name, "F32", value) for name, value in values.items()}
    reader = Reader(Storage([tensors], torch.device("cpu")), binding.stored, {})
    family = Family(lambda _: program.model, origin=f"{version()} in float32")
    binding.warnings.append(f"{checkpoint.config.architecture} is not bundled, so {family.origin} ran it.")
    skipped, unexpected = _skipped(network, values, checkpoint, info["unexpected_keys"])
    problems = [
        *_problems(info, binding),
        *(Problem(n, Mistake.EXTRA, "is not a tensor of this model") for n in unexpected),
    ]
    return Subject(checkpoint, HF, family, binding, reader, problems, [program], skipped)


def _skipped(
    network: Any, values: dict[str, Tensor], checkpoint: Checkpoint, unexpected: Collection[str]
) -> tuple[list[str], list[str]]:
    """The file's tensors that are in none of `values`; and those that are no part of the model, nor a draft."""
    state, config = network.state_dict(), checkpoint.config
    modules = {name for name, _ in network.named_modules()}
    foreign: set[str] = set()
    for name in unexpected:  # transformers may have renamed or fused it, so the file's are found by their module.
        outer = (name[: dot.end()] for dot in re.finditer(r"\.", name) if name[: dot.start()] not in modules)
        prefix = next(outer, None)
        found = (
            [name] if name in checkpoint.tensors else [n for n in checkpoint.tensors if prefix and n.startswith(prefix)]
        )
        foreign.update(found or [name])
    ignored = [re.compile(pattern) for pattern in network._keys_to_ignore_on_load_unexpected or ()]
    tied = {name for name, parameter in network.named_parameters(remove_duplicate=False) if parameter.ndim}

    def is_skipped(name: str) -> bool:
        if name in state:
            return name not in values and name not in tied
        return name in foreign or any(pattern.search(name) for pattern in ignored)

    extra = [name for name in foreign if not (drafts.announced(config) and drafts.is_draft(name, config))]
    return list(filter(is_skipped, checkpoint.tensors)), sorted(name for name in extra if not is_leftover(name))


def _distinct_values(network: Any) -> dict[str, Tensor]:
    """Parameters and saved buffers, a tied one under its first name only. Masks are left out."""
    parameters = dict(network.named_parameters())
    buffers = dict(network.named_buffers())
    return {
        name: value.float()
        for name, value in network.state_dict().items()
        if value.is_floating_point() and value.ndim and value.numel()
        if name in parameters or (name in buffers and value.isfinite().all())
    }


def _program(network: Any, values: dict[str, Tensor]) -> WholeProgram:
    text = network.config.get_text_config()
    depth = getattr(text, "num_hidden_layers", 0)
    lists = ((n, m) for n, m in network.named_modules() if isinstance(m, torch.nn.ModuleList) and len(m) == depth)
    decoder = set(network.get_decoder().modules())  # A tower may be as deep.
    prefix, layers = max(lists, key=lambda found: found[1] in decoder, default=("", torch.nn.ModuleList()))
    model, names = Model(text.vocab_size, getattr(text, "max_position_embeddings", None)), list(values)

    def add_block(layer: int | None, block: str, own: list[str]) -> None:
        for name in own:
            model.weight(name, *values[name].shape)
        model.block(layer, block)

    add_block(None, "embedding", names[: next((i for i, n in enumerate(names) if n.startswith(f"{prefix}.")), 0)])
    for i in range(len(layers)):
        add_block(i, "layer", [name for name in names if name.startswith(f"{prefix}.{i}.")])
    add_block(None, "head", [name for name in names if name not in model.weights])
    return WholeProgram(network, list(layers), model)


def _problems(info: dict[str, Any], binding: Binding) -> list[Problem]:
    def unreadable(name: str, mistake: Mistake, explanation: str) -> Problem:
        stored = binding.stored.get(name)
        return Problem(stored.name if stored else name, mistake, explanation, stored.parts if stored else (), True)

    return [
        *(unreadable(name, Mistake.MISSING, "is missing") for name in sorted(info["missing_keys"])),
        *(
            unreadable(name, Mistake.SHAPE, f"has shape {list(found)}, expected {list(wanted)}")
            for name, found, wanted in sorted(info["mismatched_keys"])
        ),
    ]
