"""Finds and checks the file that gives an adapter's scale and variant."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec

from weightsmith.checkpoint.adapters.adapter import LoraSettings
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.support.errors import InputError

SETTINGS_NAME = "adapter_config.json"
RUN_SETTINGS_NAME = "lora_train_meta.json"
"""verl's. It has the rank and alpha alone."""
_USE_PEFT = "Merge it with peft's `merge_and_unload`, and convert the result."
_SERVE = "No set of plain weights computes the same, so serve it as an adapter."
_REFUSED = {
    "layer_replication": f"adds layers to the base. {_USE_PEFT}",
    "alora_invocation_tokens": f"makes the adapter act only after certain tokens (aLoRA). {_SERVE}",
    "arrow_config": f"routes each token among several adapters (Arrow). {_SERVE}",
    "use_qalora": f"pools each layer's input (QA-LoRA). {_SERVE}",
    "use_bdlora": f"stores block-diagonal factors (BD-LoRA). {_USE_PEFT}",
    "kasa_config": f"changes the base's weights before training (KaSA). {_USE_PEFT}",
    "monteclora_config": f"samples its factors (MonteCLoRA). {_USE_PEFT}",
    "velora_config": f"stores projections of its own (VeLoRA). {_USE_PEFT}",
    "megatron_config": f"means that the factors are cut for Megatron's ranks. {_USE_PEFT}",
}
_INERT = {
    *("peft_type", "auto_mapping", "base_model_name_or_path", "revision", "inference_mode"),
    *("bias", "lora_dropout", "megatron_core", "qalora_group_size", "runtime_config", "init_lora_weights"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),  # Read only to initialise.
}
_KEEPS_THE_BASE = ("gaussian", "eva", "orthogonal", "mica", "nora")
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")


class SettingsFile(msgspec.Struct, frozen=True):
    path: Path
    raw: dict[str, Any]
    settings: LoraSettings

    def text(self, key: str) -> str | None:
        value = self.raw.get(key)
        if value is not None and not isinstance(value, str):
            raise InputError(f"{self.path}: {key} must be text or null; found {value!r:.60}.")
        return value or None

    def require_the_published_base(self) -> None:
        """A whole peft model need not pass, since it holds the base as it was changed."""
        start = self.raw.get("init_lora_weights")
        if not isinstance(start, str) or start.lower() in _KEEPS_THE_BASE:
            return
        if not start.lower().startswith(_CHANGES_THE_BASE):
            raise InputError(f"{self.path}: init_lora_weights is {start!r}, which may change the base. {_USE_PEFT}")
        way = (
            "" if start == "loftq" else " Or save it as a plain LoRA, with `path_initial_model_for_weight_conversion`."
        )
        raise InputError(
            f"{self.path}: init_lora_weights is {start!r}, which changes the base's weights before training, so "
            f"adding the adapter to the published base would be wrong. {_USE_PEFT}{way}"
        )


def read_settings(stored: Checkpoint) -> SettingsFile:
    path = _find(stored)
    raw = parse_object(read_limited(path, MAX_CONFIG_BYTES), path)
    kind = raw.get("peft_type", "LORA" if path.name == RUN_SETTINGS_NAME else None)
    if kind != "LORA":
        advice = "Add it." if kind is None else f"Only LoRA is merged here. If peft can merge this kind: {_USE_PEFT}"
        raise InputError(f"{path}: expected peft_type 'LORA', found {kind!r:.60}. {advice}")
    known = LoraSettings.__struct_fields__
    for key, value in raw.items():
        if value in (None, False, [], {}, "") or key in _INERT or key in known:
            continue
        if key in _REFUSED:
            raise InputError(f"{path}: {key} is set, which {_REFUSED[key]}")
        raise InputError(
            f"{path}: the key {key!r} is unknown, and is set to {value!r:.60}. It may change the result. "
            f"If it does not, remove it. Otherwise: {_USE_PEFT}"
        )
    try:
        settings = msgspec.convert({key: raw[key] for key in known if raw.get(key) is not None}, LoraSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Correct it to what the adapter was trained with.") from None
    _check_values(settings, path)
    return SettingsFile(path, raw, settings)


def _find(stored: Checkpoint) -> Path:
    if stored.revision and SETTINGS_NAME in stored.names and not (stored.folder / SETTINGS_NAME).exists():
        from weightsmith.checkpoint.hub import HubFolder

        HubFolder(stored.location, stored.revision, list(stored.names), False).fetch([SETTINGS_NAME])
    folders = [stored.folder]
    if stored.training:  # Its weights may lie in a subfolder of the step's.
        folders += [Path(stored.location), stored.folder / "lora_adapter", stored.folder.parent]
    for folder in folders:
        for name in (SETTINGS_NAME, RUN_SETTINGS_NAME):
            if (folder / name).is_file():
                return folder / name
    raise InputError(
        f"{stored.location}: holds a LoRA or other PEFT adapter, but no {SETTINGS_NAME} or {RUN_SETTINGS_NAME}, so "
        f"its scale is unknown. Put the run's own in {stored.folder}, or write {RUN_SETTINGS_NAME} there with the "
        'values that it was trained with, as in {"r": 16, "lora_alpha": 32}.'
    )


def _check_values(settings: LoraSettings, path: Path) -> None:
    for key, rank in {"r": settings.r, **settings.rank_pattern}.items():
        if not 0 < rank < 2**31:
            raise InputError(f"{path}: the rank under {key!r} must be a positive number; found {rank}.")
    for key, alpha in {"lora_alpha": settings.lora_alpha, **settings.alpha_pattern}.items():
        if not math.isfinite(alpha):
            raise InputError(f"{path}: the alpha under {key!r} must be a finite number; found {alpha}.")
    patterns = [rf"(.*\.)?({key})" for key in (*settings.rank_pattern, *settings.alpha_pattern)]
    patterns += [each for each in (settings.target_modules, settings.exclude_modules) if isinstance(each, str)]
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(f"{path}: {pattern!r:.80} is not a regular expression: {error}.") from None
