"""The forms in which transformers' models take sound, likeliest first."""

from collections.abc import Iterator

import torch

from weightsmith.reference.seeded import noise
from weightsmith.reference.streaming.intake import Inputs, Intake, ones

_FEATURES = ("input_features", "audio_input_features", "audio_mel", "spectrogram", "mel_spectrogram")
SOUNDS = ("input_values", *_FEATURES)
_TOWER = "audio|speech|sound|encoder"
_BINS = ("num_mel_bins", "feature_size", "input_feat_size", "feature_projection_input_dim", "input_dim")
_BINS_TOO = ("input_feat_per_channel", "model_in_dim", "mel_dim", "input_size", "num_chroma")
_SECOND, _WHOLE_FRAMES = 16000, 19200
"""In samples. Most strides divide the second."""


def sounds(intake: Intake) -> Iterator[Inputs]:
    bins = intake.count(*_BINS, *_BINS_TOO, within=_TOWER, default=80)
    both = {*intake.required} >= {"input_values", "input_features"}
    if both:  # Frames of 20 ms, beside the samples that they were taken from.
        for width in dict.fromkeys([160, bins]):
            yield {"input_values": noise((1, 1, _SECOND)), "input_features": noise((1, 50, width))}
    elif "input_values" in intake.takes:
        yield from _samples(intake, bins)
    if not both and (name := intake.first(*_FEATURES)):
        for width in dict.fromkeys(
            [bins, *intake.widths("audio|speech|sound")[:1], *intake.widths(), *intake.widths("encoder")[:1]]
        ):
            yield from _frames(intake, name, width) if width > 1 else ()


def _samples(intake: Intake, bins: int) -> Iterator[Inputs]:
    channels = intake.count("audio_channels", within=_TOWER, default=1)
    frames = intake.count("max_length", within=_TOWER, default=64)
    for shape in ((1, _SECOND), (1, channels, _SECOND), (1, frames, bins), (1, _WHOLE_FRAMES), (1, 1, _WHOLE_FRAMES)):
        yield {"input_values": noise(shape)}
    if mask := intake.first("padding_mask", "input_values_mask"):
        for shape in ((1, _SECOND), (1, channels, _SECOND)):
            yield {"input_values": noise(shape), mask: ones(1, _SECOND)}


def _frames(intake: Intake, name: str, bins: int) -> Iterator[Inputs]:
    longest = 2 * intake.count("max_source_positions", within=_TOWER, default=32)
    shapes: dict[tuple[int, ...], int] = {(1, 64, bins): 64, (1, bins, longest): longest, (1, bins, 100): 100}
    if "is_longer" in intake.takes:  # A spectrogram that is taken as a picture.
        shapes = {(1, 1, 64, bins): 64, (1, 4, 64, bins): 64}
    mask = intake.first("input_features_mask", "feature_attention_mask", "audio_mel_mask")
    for shape, frames in shapes.items():
        beside = intake.among(is_longer=ones(1, 1).bool(), chunk_sample_lengths=torch.tensor([160 * frames]))
        if name == "input_features" and mask:
            beside |= intake.among(padding_mask=ones(1, 160 * frames))
        yield {name: noise(shape), **beside, **({mask: ones(1, frames).bool()} if mask else {})}
