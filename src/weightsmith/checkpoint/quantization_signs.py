"""What shows that a checkpoint is quantised, apart from a `quantization_config`: its tensors and its side files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME, TEXT_CONFIG, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.files import parse_object
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.quantization import SCHEME_KEY, SUPPORTED
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.tensors import Table
from weightsmith.support.errors import InputError

_OLD_KEY = "compression_config"
_CODE_ENDINGS = ("weight", "weight_packed", "_blocks", "_proj")
_SCALE_ENDINGS = ("weight_scale", "weight_scale_inv", ".scales", ".absmax")
_SCHEME_BY_KEY = {"quantization": "ModelOpt", "quant_algo": "ModelOpt", "w_bit": "AWQ", "bits": "GPTQ"}


class StrayScheme(Struct, frozen=True):
    """A scheme that is stated elsewhere than in `quantization_config`."""

    scheme: str
    file: str
    key: str = SCHEME_KEY
    """The key of the config that states it, or that the file stands in for."""

    def __str__(self) -> str:
        return f"{self.key if self.file == CONFIG_NAME else self.file} states a {self.scheme} scheme"


def announces_codes(config: Config) -> bool:
    """Of any scheme. compressed-tensors with no group may describe a model that is only sparse."""
    settings = config.values.get(SCHEME_KEY)
    only_sparse = isinstance(settings, dict) and settings.get("sparsity_config") and not settings.get("config_groups")
    return settings is not None and not only_sparse


def as_plain(config: Config) -> Config:
    def without(level: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in level.items() if key != SCHEME_KEY}

    text = config.raw.get(TEXT_CONFIG)
    raw = without(config.raw) | ({TEXT_CONFIG: without(text)} if isinstance(text, dict) else {})
    return replace(config.assuming({SCHEME_KEY: None}), raw=raw)


def holds_codes(tensors: Table) -> bool:
    """Of any scheme. Masks and counters are integers too, so names count as well."""
    return any(
        name.endswith(_SCALE_ENDINGS) or (tensor.dtype not in FLOATS and name.endswith(_CODE_ENDINGS))
        for name, tensor in tensors.items()
    )


def stray_scheme(checkpoint: Checkpoint) -> StrayScheme | None:
    """Loaders look elsewhere only where the config has no `quantization_config`."""
    values = checkpoint.optional_config.values.readable() if checkpoint.optional_config else {}
    if values.get(SCHEME_KEY) is not None:
        return None
    if isinstance(old := values.get(_OLD_KEY), dict) and old.get("config_groups"):
        return StrayScheme("compressed-tensors", CONFIG_NAME, _OLD_KEY)
    for name in filter(checkpoint.side_files.__contains__, QUANTIZATION_NAMES):
        stated = parse_object(checkpoint.side_files[name].read(MAX_CONFIG_BYTES), Path(checkpoint.location, name))
        if scheme := next((scheme for key, scheme in _SCHEME_BY_KEY.items() if key in stated), None):
            return StrayScheme(scheme, name)
    return None


def refuse_other_dialects(checkpoint: Checkpoint) -> None:
    """Refuses by name what would otherwise be taken for a broken folder."""
    stray, location = stray_scheme(checkpoint), checkpoint.location
    if stray and holds_codes(checkpoint.tensors):
        advice = f"Rename that key to {SCHEME_KEY}." if stray.file == CONFIG_NAME else SUPPORTED
        raise InputError(f"{location}: {stray}, which is not supported. {advice}")
    if checkpoint.optional_config and checkpoint.config.values.readable().get(SCHEME_KEY):
        scales = (tensor for name, tensor in checkpoint.tensors.items() if name.endswith(".weight_scale_inv"))
        if (first := next(scales, None)) and not first.shape and not any(tensor.shape for tensor in scales):
            raise InputError(
                f"{location}: FP8 with one weight_scale_inv for each tensor, as {first.name} is, is not supported. "
                "Name such scales weight_scale, or convert with --dequantize."
            )
