"""A family that has no reference here, run through transformers and presented as steps and weights."""

import json
from typing import Any

import torch
from torch import Tensor

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference import transformers_model
from weightsmith.reference.binding import Binding, Stored
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Forward, Model, State, Weight
from weightsmith.reference.reader import Reader
from weightsmith.reference.registry import Family
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings
from weightsmith.reference.storage import Storage, in_memory
from weightsmith.reference.structure import Problem
from weightsmith.support.errors import InputError

_WITHOUT_EFFECT = {"dtype", "transformers_version", "use_cache", "auto_map", "eos_token_id", "pad_token_id"}


def load_unbundled(checkpoint: Checkpoint, trust_remote_code: bool) -> Loaded:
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
    model = _as_steps(network, values)
    config = Settings(checkpoint.config)
    described = json.loads(network.config.to_json_string(use_diff=False))
    config.used = {k: v for k, v in described.items() if k not in _WITHOUT_EFFECT and not k.startswith("_")}
    binding = Binding(model, config, checkpoint.tensors, 1)
    for name, weight in model.weights.items():
        bare = name.removeprefix(f"{network.base_model_prefix}.")
        binding.put(Stored(bare if bare in checkpoint.tensors else name, (weight,)))
    tensors = {binding.stored[name].name: in_memory(name, "F32", value) for name, value in values.items()}
    reader = Reader(Storage([tensors], torch.device("cpu")), binding.stored, {})
    family = Family(lambda _: model, {}, origin=f"{transformers_model.version()} in float32")
    return Loaded(checkpoint, "hf", family, binding, reader, _problems(info, binding))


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


def _as_steps(network: Any, values: dict[str, Tensor]) -> Model:
    """The first step runs the whole network; the others hand out what it left in the state's bank."""
    text = network.config.get_text_config()
    depth = getattr(text, "num_hidden_layers", 0)
    lists = ((n, m) for n, m in network.named_modules() if isinstance(m, torch.nn.ModuleList) and len(m) == depth)
    prefix, layers = next(lists, ("", torch.nn.ModuleList()))
    model = Model(text.vocab_size, getattr(text, "max_position_embeddings", None), stepwise=False)

    def whole(run: Run, state: State) -> Tensor:
        changed = model.weights.values() if run.reader.rounding else map(model.weights.get, run.reader.overrides)
        replaced = {weight.name: run.tensor(weight) for weight in changed if weight}
        outputs: list[Tensor] = []
        hooks = [
            layer.register_forward_hook(lambda _, __, out: outputs.append(out[0] if isinstance(out, tuple) else out))
            for layer in layers
        ]
        try:
            logits = torch.func.functional_call(network, replaced, (state.tokens,), {"use_cache": False}).logits
        finally:
            for hook in hooks:
                hook.remove()
        state.bank = (*outputs[: len(layers)], logits)
        return torch.ones(*state.tokens.shape, 1)

    def hand_out(index: int) -> Forward:
        def forward(run: Run, state: State) -> Tensor:
            state.hidden = state.bank[index].float().reshape(*state.tokens.shape, -1)
            return state.hidden

        return forward

    def declare(names: list[str]) -> None:
        for name in names:
            model.weight(name, *values[name].shape)

    names = list(values)
    declare(names[: next((i for i, name in enumerate(names) if name.startswith(f"{prefix}.")), 0)])
    model.step(None, "embedding", whole)
    for i in range(len(layers)):
        declare([name for name in names if name.startswith(f"{prefix}.{i}.")])
        model.step(i, "layer", hand_out(i))
    declare([name for name in names if name not in model.weights])
    model.step(None, "head", hand_out(-1))
    return model


def _problems(info: dict[str, Any], binding: Binding) -> list[Problem]:
    def unreadable(name: str, fault: str, explanation: str) -> Problem:
        stored = binding.stored.get(name)
        weights: tuple[Weight, ...] = stored.parts if stored else ()
        return Problem(stored.name if stored else name, fault, explanation, weights, unreadable=True)

    return [
        *(unreadable(name, "missing", "is missing") for name in sorted(info["missing_keys"])),
        *(
            unreadable(name, "shape", f"has shape {list(found)}, expected {list(wanted)}")
            for name, found, wanted in sorted(info["mismatched_keys"])
        ),
        *(Problem(name, "extra", "is not a tensor of this model") for name in sorted(info["unexpected_keys"])),
    ]
