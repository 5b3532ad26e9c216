"""The forms in which transformers' models take a picture or a video, likeliest first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from weightsmith.reference.seeded import noise
from weightsmith.reference.streaming.intake import Inputs, Intake, ones

PICTURES = (
    *("pixel_values", "pixel_values_images", "image_pixel_values", "image_patches", "flattened_patches"),
    *("pixel_values_videos", "image"),
)
GRIDS = ("image_grid_thw", "grid_thw", "image_grid_hw")
_TOWER = "vision|visual|image|video|vit|backbone"


@dataclass(frozen=True)
class _Picture:
    name: str
    channels: int
    height: int
    width: int
    patch: int
    merge: int
    """How many patches along a side become one position of the text."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def patches(self) -> int:
        return (self.height // self.patch) * (self.width // self.patch)

    def of(self, *shape: int) -> Inputs:
        return {self.name: noise(shape)}


def pictures(intake: Intake) -> Iterator[Inputs]:
    def stated(*keys: str) -> Any:
        return intake.setting(*keys, within=_TOWER) or intake.setting(*keys, within="encoder")

    picture = _Picture(
        intake.first(*PICTURES) or "hidden_states",
        stated("num_channels", "in_channels", "in_chans") or 3,
        *_pair(stated("image_size", "img_size", "input_size", "resolution"), 224),
        _pair(stated("patch_size"), 16)[0],
        _pair(stated("spatial_merge_size", "merge_size", "pooling_kernel_size", "merge_kernel_size"), 2)[0],
    )
    yield from _in_patches(intake, picture)
    yield from _in_tiles(intake, picture)
    frames = stated("num_frames", "frames_per_clip") or (2 if picture.name.endswith("videos") else None)
    shapes = [(1, *picture.shape), (1, frames or 1, *picture.shape)][:: -1 if frames else 1]
    # Two, for models that match one picture to another.
    shapes += [(1, 2, *picture.shape), *((1, picture.channels, side, side) for side in (256, 512))]
    if ratios := intake.setting("scaled_images_ratios"):  # Its smallest copy must still fill a tile.
        shapes += [(1, picture.channels, *[int(intake.count("patch_size", default=1) / min(ratios))] * 2)]
    shapes += [(*batch, 16, width) for width in intake.widths(_TOWER)[:1] or intake.widths()[:1] for batch in ([1], [])]
    shapes += [(1, picture.patches, picture.channels * picture.patch**2)]
    yield from (picture.of(*shape) for shape in dict.fromkeys(shapes))


def _in_patches(intake: Intake, picture: _Picture) -> Iterator[Inputs]:
    """Cut up already, with something that says where each patch was."""
    channels, patch, side = picture.channels, picture.patch, 2 * picture.merge
    count, flat = side**2, channels * patch**2
    widths = dict.fromkeys([flat, *(intake.widths(_TOWER) or intake.widths())[:1]])
    if grid := intake.first(*GRIDS):
        frames, merges = intake.count("temporal_patch_size", within=_TOWER, default=1), torch.tensor([picture.merge])
        layout = {grid: torch.tensor([[1, side, side][grid.endswith("_hw") :]])}
        layout |= intake.among(image_merge_sizes=merges, merge_sizes=merges)
        shapes = [(count, frames * flat), *((count, width) for width in widths), (count, channels, patch, patch)]
        shapes += [(1, count, channels, patch, patch), (count, frames, patch, patch, channels)]
        shapes += [(count, picture.merge * patch, picture.merge * patch, channels)]
        yield from (picture.of(*shape) | layout for shape in dict.fromkeys(shapes))
    if name := intake.first("image_position_ids", "pixel_position_ids"):
        places = torch.cartesian_prod(*[torch.arange(side)] * 2)[None]
        yield from (picture.of(1, count, width) | {name: places} for width in widths)
    if "spatial_shapes" in intake.takes:
        yield picture.of(1, 16, flat) | {"spatial_shapes": torch.tensor([[4, 4]]), "pixel_attention_mask": ones(1, 16)}
    if "target_sizes" in intake.takes:  # Side by side, in one strip.
        yield picture.of(1, channels, patch, 64 * patch) | {"target_sizes": torch.tensor([[8, 8]])}
    if "image_token_pooling" in intake.takes:
        layout = {"image_token_pooling": torch.arange(16).view(4, 4), "image_grids": torch.tensor([[1, 2, 1, 2]])}
        yield picture.of(1, picture.patches, flat) | layout | {"image_num_crops": ones(1)}
    if picture.name == "flattened_patches":  # Each starts with its row and its column.
        yield from (picture.of(1, 16, width + 2) for width in widths)


def _in_tiles(intake: Intake, picture: _Picture) -> Iterator[Inputs]:
    if "image_sizes" in intake.takes:
        side, size = 2 * picture.merge * picture.patch, torch.tensor([[picture.height, picture.width]])
        yield picture.of(1, picture.channels, side, side) | {"image_sizes": torch.tensor([[side, side]])}
        for tiles in ([], [2], [3], [5]):
            yield picture.of(1, *tiles, *picture.shape) | {"image_sizes": size}
        if "image_attention_mask" in intake.takes:
            mask = ones(1, 2, picture.height // picture.patch, picture.width // picture.patch)
            yield picture.of(1, 2, *picture.shape) | {"image_sizes": size, "image_attention_mask": mask}
    if "aspect_ratio_ids" in intake.takes:
        most = intake.count("max_num_tiles", within=_TOWER, default=4)
        layout = {"aspect_ratio_ids": ones(1, 1), "aspect_ratio_mask": ones(1, 1, most)}
        yield picture.of(1, 1, most, *picture.shape) | layout
    if {"pixel_attention_mask", "actions"} <= intake.takes:  # One for each of a robot's cameras.
        yield picture.of(1, 1, *picture.shape) | {"pixel_attention_mask": ones(1, 1).bool()}
    if "num_local_patches" in intake.takes:
        yield picture.of(1, *picture.shape) | {"num_local_patches": ones(1) - 1}
    if "high_res_pixel_values" in intake.takes:
        sides = _pair(intake.setting("image_size", within="high_res"), 1024)
        yield picture.of(1, *picture.shape) | {"high_res_pixel_values": noise((1, picture.channels, *sides))}
    if "prompt_masks" in intake.takes:  # The config gives the height of a picture above its example.
        half = noise((1, picture.channels, picture.height // 2, picture.width))
        yield {picture.name: half, "prompt_pixel_values": half.flip(-1), "prompt_masks": half.flip(-2)}


def _pair(value: Any, default: int) -> tuple[int, int]:
    if isinstance(value, dict):
        value = [value.get("height", default), value.get("width", default)]
    sizes = list(value) if isinstance(value, list | tuple) and value else [value or default]
    return int(sizes[-2:][0]), int(sizes[-1])
