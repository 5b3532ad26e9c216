"""Inputs that are neither text, pictures nor sound: time series, trajectories, and another model's states or codes."""

from collections.abc import Iterator

import torch

from weightsmith.reference.seeded import noise
from weightsmith.reference.streaming.intake import Inputs, Intake, ones, scattered

_STATES = ("hidden_states", "query_embeds", "latents", "inputs", "inputs_embeds")
_CODES = ("codes", "audio_codes", "audio_input_ids")
_STEPS = 16


def signals(intake: Intake) -> Iterator[Inputs]:
    """For a model that runs on nothing else."""
    if "past_values" in intake.takes:
        yield from _series(intake)
    if "returns_to_go" in intake.takes:
        widths = {"states": intake.setting("state_dim"), "actions": intake.setting("act_dim"), "returns_to_go": 1}
        steps = {"timesteps": torch.arange(_STEPS)[None], "attention_mask": ones(1, _STEPS)}
        yield {name: noise((1, _STEPS, width or 1)) for name, width in widths.items()} | steps
    if name := intake.first(*_CODES):
        books = intake.count("num_quantizers", "num_codebooks", "n_codebooks", "n_mel_bins", default=1)
        yield from ({name: scattered(8, *shape)} for shape in ((1, books, _STEPS), (1, _STEPS, books), (_STEPS, books)))
    if {"query_embeds", "encoder_hidden_states"} <= intake.takes:
        queries, seen = (noise((1, _STEPS, intake.count(f"{of}hidden_size", default=1))) for of in ("", "encoder_"))
        yield {"query_embeds": queries, "encoder_hidden_states": seen}
    if name := intake.first(*_STATES):
        for width in dict.fromkeys([intake.count("hidden_size", "d_model", default=1), *intake.widths()]):
            for shape in ((1, _STEPS, width), (1, width, _STEPS), (1, width, 2 * _STEPS, 2 * _STEPS)):
                yield {name: noise(shape)}


def _series(intake: Intake) -> Iterator[Inputs]:
    """A model with lags looks back that much further than its context."""
    past = intake.count("context_length", default=64) + max(intake.setting("lags_sequence") or [0])
    future, count = intake.count("prediction_length", default=1), intake.count("input_size", default=1)
    if "past_time_features" not in intake.takes:
        yield {"past_values": noise((1, past, intake.count("num_input_channels", default=1)))}
        padding, frequency = torch.zeros(1, past, dtype=torch.long), torch.zeros(1, 1, dtype=torch.long)
        yield {"past_values": noise((1, past))} | intake.among(past_values_padding=padding, freq=frequency)
        return
    channels = [count] if count > 1 else []
    features = sum(intake.count(key, default=0) for key in ("num_time_features", "num_dynamic_real_features"))
    inputs = {"past_observed_mask": torch.ones(1, past, *channels)}
    for time, steps in (("past", past), ("future", future)):
        inputs[f"{time}_values"] = noise((1, steps, *channels))
        inputs[f"{time}_time_features"] = noise((1, steps, features)) if features else torch.zeros(1, steps, 0)
    if kinds := intake.count("num_static_categorical_features", default=0):
        inputs["static_categorical_features"] = ones(1, kinds) - 1
    if reals := intake.count("num_static_real_features", default=0):
        inputs["static_real_features"] = noise((1, reals))
    yield inputs
