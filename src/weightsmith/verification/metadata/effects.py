"""What a config makes a text model compute, in a form that no longer shows how it was spelt."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.reference.decoder import SLIDING
from weightsmith.reference.rope import scaled_rope
from weightsmith.reference.settings import Settings

_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True)
class Turning:
    """One layer's RoPE."""

    base: float
    width: int
    scaling: str
    """As JSON, so that equal layers are equal."""
    longest: int
    sliding: bool

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(json.loads(self.scaling))

    @property
    def kind(self) -> str:
        return str(
            {"su": "longrope", "mrope": "default"}.get(kind := self.parameters.get("rope_type", "default"), kind)
        )

    def at(self, like: "Turning", config: Config, long: bool = False) -> tuple[Tensor, float]:
        """The frequencies and the amplitude that its scaling gives with the other's base."""
        scaling = self.parameters | {"rope_type": self.kind}
        if long and self.kind == "longrope":
            scaling["short_factor"] = scaling["long_factor"]
        settings = Settings(Config.of({"rope_scaling": scaling}, config.path))
        rope = scaled_rope(settings, self.width, like.base, self.longest)
        return rope.frequencies.to(torch.float64), rope.amplitude


class Effects:
    def __init__(self, config: Config, used: Mapping[str, Any]) -> None:
        """`used` has the values that the equations have read, defaults included."""
        self.config, self.used = config, dict(used.get(TEXT_CONFIG) or used)
        if "rope_parameters" in self.used:
            self.values = Config.of(self.used, config.path).values.readable()
        else:
            self.values = config.values.readable() | self.used
        size = self.used.get("hidden_size_per_head") or self.used.get("head_dim")
        self.used["head_dim"] = size or self.used["hidden_size"] // self.used["num_attention_heads"]
        self.used["tie_word_embeddings"] = used.get("tie_word_embeddings", self.used.get("tie_word_embeddings"))
        if self.used.get("n_group") == self.used.get("topk_group"):  # Then no group is ruled out.
            self.used |= {"n_group": 1, "topk_group": 1}

    def kind(self, layer: int) -> str | None:
        kinds = self.used.get("layer_types")
        return kinds[layer] if kinds else None

    def window(self, layer: int) -> int | None:
        """In keys."""
        if size := self.used.get("attention_window_size"):
            return None if layer in self.used["full_attention_idx"] else int(size) + 1
        return self.used.get("sliding_window") if self.kind(layer) in (None, SLIDING) else None

    def turning(self, layer: int) -> Turning:
        values, kind = self.values, self.kind(layer)

        def own(value: Any) -> Any:
            return value[layer] if isinstance(value, list) else value

        is_local = "rope_local_theta" in self.used and layer not in self.used["full_attention_idx"]
        share = own(values.get("partial_rotary_factors") or values.get("partial_rotary_factor") or 1)
        listed = self.used.get("yarn_only_types.layers", values.get("yarn_only_types"))
        scaled = listed is None or kind in listed or ("yarn_only_types.layers" in self.used and listed[layer])
        scaling = dict(values.get("rope_scaling") or {}) if scaled else {}
        if scaling and values.get(_ORIGINAL):
            scaling[_ORIGINAL] = values[_ORIGINAL]
        return Turning(
            own(values["rope_local_theta" if is_local else "rope_theta"]),
            int(self.used["head_dim"] * share),
            json.dumps(scaling, sort_keys=True),
            values.get("max_position_embeddings") or 1,
            kind == SLIDING,
        )
