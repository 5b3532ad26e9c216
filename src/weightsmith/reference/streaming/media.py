"""The forms in which transformers' models take pictures, sound and whatever else goes with a text."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.seeded import noise

Inputs = dict[str, Tensor]
_SECOND = 16000


def setting(config: Any, *keys: str, within: str = "") -> Any:
    """The first of these that is set: in a section whose name has one of the words `within`, else at the top."""
    sections = [getattr(config, name, None) for name in config.sub_configs if any(w in name for w in within.split())]
    values = (getattr(section, key, None) for section in (*sections, config) for key in keys)
    return next((value for value in values if value is not None), None)


@dataclass(frozen=True)
class Medium:
    word: str
    arguments: tuple[str, ...]
    candidates: Callable[[Any, Collection[str]], Iterator[Inputs]]
    """From the config and the model's arguments, likeliest first."""
    kind: int
    """What marks its placeholders among the token types."""

    @property
    def method(self) -> str:
        return f"get_{self.word}_features"

    def token(self, config: Any) -> int | None:
        found = setting(config, f"{self.word}_token_id", f"{self.word}_token_index")
        return found if isinstance(found, int) else None

    def brackets(self, config: Any) -> tuple[list[int], list[int]]:
        words = ("vision", "image") if self.word == "image" else (self.word,)
        ends = (setting(config, *(f"{word}_{end}_token_id" for word in words)) for end in ("start", "end"))
        opening, closing = ([end] if isinstance(end, int) and end < _vocabulary(config) else [] for end in ends)
        return opening, closing


def _vocabulary(config: Any) -> int:
    return int(setting(config, "vocab_size", within="text") or 0)


def _pair(value: Any, default: int) -> tuple[int, int]:
    if isinstance(value, dict):
        value = [value.get("height", default), value.get("width", default)]
    sizes = list(value) if isinstance(value, list | tuple) and value else [value or default]
    return int(sizes[-2:][0]), int(sizes[-1])


def _pictures(config: Any, takes: Collection[str]) -> Iterator[Inputs]:
    def stated(*keys: str) -> Any:
        return setting(config, *keys, within="vision visual image encoder backbone")

    name = next(each for each in _PICTURES if each in takes)
    channels, patch = stated("num_channels", "in_channels", "in_chans") or 3, _pair(stated("patch_size"), 16)[0]
    merged = patch * (stated("spatial_merge_size", "merge_size", "pooling_kernel_size") or 2)
    height, width = _pair(stated("image_size", "img_size"), 224)
    if grid := next((each for each in ("image_grid_thw", "grid_thw") if each in takes), None):
        side, frames = 2 * merged // patch, stated("temporal_patch_size") or 1
        for shape in ((channels * frames * patch**2,), (channels * patch**2,), (channels, patch, patch)):
            yield {name: noise((side**2, *shape)), grid: torch.tensor([[1, side, side]])}
    if "image_position_ids" in takes:
        places = torch.cartesian_prod(*[torch.arange(2 * merged // patch)] * 2)[None]
        yield {name: noise((1, places.shape[1], channels * patch**2)), "image_position_ids": places}
    if "spatial_shapes" in takes:
        mask = {"pixel_attention_mask": torch.ones(1, 16, dtype=torch.long)}
        yield {name: noise((1, 16, channels * patch**2)), "spatial_shapes": torch.tensor([[4, 4]]), **mask}
    if "image_sizes" in takes:
        yield {name: noise((1, channels, 2 * merged, 2 * merged)), "image_sizes": torch.tensor([[2 * merged] * 2])}
        for tiles in (2, 3, 5):
            yield {name: noise((1, tiles, channels, height, width)), "image_sizes": torch.tensor([[height, width]])}
    frames = stated("num_frames", "frames_per_clip")
    shapes = [(1, channels, height, width), (1, frames or 1, channels, height, width), (1, channels, 256, 256)]
    yield from ({name: noise(shape)} for shape in dict.fromkeys(shapes[1::-1] if frames else shapes))


def _sounds(config: Any, takes: Collection[str]) -> Iterator[Inputs]:
    def stated(*keys: str) -> Any:
        return setting(config, *keys, within="audio speech encoder")

    bins = stated("num_mel_bins", "feature_size", "input_feat_size", "feature_projection_input_dim", "input_dim")
    bins = bins or stated("input_feat_per_channel") or 80
    if "input_values" in takes:
        for shape in ((1, _SECOND), (1, stated("audio_channels") or 1, _SECOND), (1, stated("max_length") or 64, bins)):
            yield {"input_values": noise(shape)}
    if "input_features" in takes:
        longest = 2 * (stated("max_source_positions") or 32)
        masks = [name for name in ("input_features_mask", "feature_attention_mask") if name in takes]
        for shape, frames in (((1, 64, bins), 64), ((1, bins, longest), longest), ((1, bins, 100), 100)):
            mask = {name: torch.ones(1, frames, dtype=torch.bool) for name in masks[:1]}
            yield {"input_features": noise(shape), **mask}


def companions(config: Any, takes: Collection[str], inputs: Inputs) -> Iterator[Inputs]:
    """What else a model may need beside these inputs, the least first."""
    tokens, needed = inputs.get(TOKENS), {}
    if "decoder_input_ids" in takes:
        count = min(32, setting(config, "max_target_positions") or 32, 32 if tokens is None else tokens.shape[1])
        vocabulary = setting(config, "vocab_size", "tgt_vocab_size", within="decoder text") or 2
        needed["decoder_input_ids"] = (torch.arange(1, count + 1)[None] * 7919) % vocabulary
    yield needed
    if tokens is not None:
        yield needed | {"attention_mask": torch.ones_like(tokens)}


_PICTURES = ("pixel_values", "pixel_values_images", "image_patches", "pixel_values_videos")
MEDIA = (Medium("image", _PICTURES, _pictures, 1), Medium("audio", ("input_values", "input_features"), _sounds, 3))
