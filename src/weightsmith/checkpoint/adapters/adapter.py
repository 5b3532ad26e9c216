"""An opened adapter: its settings, and its tensors sorted by what they are."""

from collections.abc import Mapping

from msgspec import Struct

from weightsmith.checkpoint.tensors import StoredTensor, Table


class LoraSettings(Struct, frozen=True, kw_only=True):
    """The keys of `adapter_config.json` that change the result, under peft's names."""

    r: int
    lora_alpha: float
    use_rslora: bool = False
    use_dora: bool = False
    fan_in_fan_out: bool = False
    ensure_weight_tying: bool = False
    rank_pattern: dict[str, int] = {}
    alpha_pattern: dict[str, float] = {}
    target_parameters: list[str] | None = None
    trainable_token_indices: list[int] | dict[str, list[int]] | None = None
    task_type: str | None = None
    target_modules: list[str] | str | None = None
    """With the next three, it says which modules must have factors."""
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    modules_to_save: list[str] | None = None
    lora_bias: bool = False
    peft_version: str | None = None


class Factors(Struct, frozen=True):
    a: StoredTensor
    b: StoredTensor
    embedding: bool = False
    """Whether they are `lora_embedding_A` and `lora_embedding_B`."""
    bias: StoredTensor | None = None
    """`lora_B.bias`."""
    magnitude: StoredTensor | None = None


class Adapter(Struct, frozen=True, kw_only=True):
    """Names are those of transformers' modules in memory, without peft's prefix and the adapter's own name."""

    settings: LoraSettings
    factors: Mapping[str, Factors]
    """By module. Each further parameter that `target_parameters` names in one module adds a `.base_layer`."""
    replacements: Table
    """Whole tensors that take the place of the base's, by parameter."""
    token_rows: Table
    """`trainable_tokens_delta`, by module."""
    base: str | None
    """The base's absolute path or hub id. None where the adapter's own files hold it."""
    base_revision: str | None = None
