"""Puts an adapter beside its base."""

import re
from dataclasses import replace
from pathlib import Path

import msgspec

from weightsmith.checkpoint.adapters.adapter import Adapter, LoraSettings
from weightsmith.checkpoint.adapters.bases import OpenBase, find_base, side_files_of_both
from weightsmith.checkpoint.adapters.settings import RUN_SETTINGS_NAME, SETTINGS_NAME, SettingsFile, read_settings
from weightsmith.checkpoint.adapters.sorting import Sorted, sort_tensors
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.prefixes import unwrap
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.training import Training
from weightsmith.support.errors import InputError

_ADAPTER_PARTS = (".lora_A.", ".lora_B.", ".lora_embedding_A", ".base_layer.")
_ADAPTER_FILE = "adapter_model"
_MODEL_FILE = re.compile(r"(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)")


def adapter_sign(stored: Checkpoint) -> str | None:
    """A tensor's or a file's name which shows that the files hold an adapter, or that a loader would look for one."""
    return _weights_sign(stored) or (SETTINGS_NAME if SETTINGS_NAME in stored.names else None)


def _weights_sign(stored: Checkpoint) -> str | None:
    names = "\n".join(stored.tensors)
    parts = (next(name for name in stored.tensors if part in name) for part in _ADAPTER_PARTS if part in names)
    return next(parts, None) or _adapter_file(stored)


def _adapter_file(stored: Checkpoint) -> str | None:
    return next((file.name for file in stored.weight_files if file.name.startswith(_ADAPTER_FILE)), None)


def with_its_base(stored: Checkpoint, base: str | Path | None, open_base: OpenBase) -> Checkpoint:
    """The base's tensors and config, with `adapter` set."""
    if not _weights_sign(stored):
        raise InputError(
            f"{stored.location}: has an {SETTINGS_NAME}, but the weights of no adapter. If the adapter is merged "
            "already, remove that file. Otherwise put its adapter_model.safetensors back."
        )
    if base is None:
        _refuse_a_model_beside(stored)
    file = read_settings(stored)
    parts = sort_tensors(unwrap(stored).tensors, stored.location)
    adapter = Adapter(
        settings=_agreeing(file, parts),
        factors=parts.factors,
        replacements=parts.replacements,
        token_rows=parts.token_rows,
        base=None,
    )
    stored = replace(
        stored,
        weight_files=(*stored.weight_files, file.path),
        notes=tuple(filter(None, (_no_longer_ignored(note, file.path.name) for note in stored.notes))),
        training=_training(adapter, stored.training),
        manifest=None,
        rivals=(),
        is_whole_folder=False,
        renamed=True,
        nested_under=frozenset(),
    )
    if parts.base:
        if base is not None:
            advice = "Leave --base out." if stored.optional_config else f"Give --config {base} in place of --base."
            raise InputError(f"{stored.location}: holds its base's weights as well as the adapter. {advice}")
        return replace(stored, ranks={ONLY_RANK: parts.base}, adapter=adapter)
    file.require_the_published_base()
    return _joined(stored, adapter, *find_base(file, base, open_base))


def _joined(stored: Checkpoint, adapter: Adapter, base: Checkpoint, doubts: list[str]) -> Checkpoint:
    side_files, notes = side_files_of_both(stored, base)
    if stored.optional_config and stored.config.raw != base.config.raw:
        notes.append(f"Ignored {stored.config.path}, as peft does, for the base's config. To use it, give --config.")
    return replace(
        stored,
        ranks=base.ranks,
        optional_config=base.config,
        side_files=side_files,
        weight_files=(*stored.weight_files, *base.weight_files),
        nested_under=base.nested_under,
        notes=(*stored.notes, f"The base is {base.location}.", *(f"Base: {note}" for note in base.notes), *notes),
        warnings=(*stored.warnings, *base.warnings, *doubts),
        adapter=msgspec.structs.replace(adapter, base=base.location, base_revision=base.revision),
    )


def _refuse_a_model_beside(stored: Checkpoint) -> None:
    own, model = _adapter_file(stored), next(filter(_MODEL_FILE.fullmatch, stored.names), None)
    if own and model:
        raise InputError(
            f"{stored.location}: holds both a model ({model}) and a LoRA or other PEFT adapter ({own}), and does not "
            "say whether that is merged already. To merge it, name its base with --base. "
            f"For the model alone, move {own} and its adapter_config.json out of the folder."
        )


def _agreeing(file: SettingsFile, parts: Sorted) -> LoraSettings:
    """The settings, once the tensors are known to be of the variant that they state."""
    settings = file.settings
    for key, part, field in (("use_dora", "lora_magnitude_vector", "magnitude"), ("lora_bias", "lora_B.bias", "bias")):
        present = {module: getattr(factors, field) is not None for module, factors in parts.factors.items()}
        if file.path.name == RUN_SETTINGS_NAME and key not in file.raw:
            settings = msgspec.structs.replace(settings, **{key: any(present.values())})
        stated = getattr(settings, key)
        if odd := next((module for module, has in present.items() if has != stated), None):
            raise InputError(
                f"{file.path}: {key} is {str(stated).lower()}, but {odd} has {'no' if stated else 'a'} {part}. "
                "Use the file that was saved with these weights."
            )
    if bool(parts.token_rows) != bool(settings.trainable_token_indices):
        raise InputError(
            f"{file.path}: trainable_token_indices is {settings.trainable_token_indices!r:.60}, but the weights have "
            f"{'a' if parts.token_rows else 'no'} trainable_tokens_delta. Use the file that was saved with them."
        )
    return settings


def _training(adapter: Adapter, container: Training | None) -> Training:
    settings = adapter.settings
    variant = "DoRA" if settings.use_dora else "rsLoRA" if settings.use_rslora else "LoRA"
    text = f"PEFT {variant} adapter of rank {settings.r}, alpha {settings.lora_alpha:g}"
    text += f", on {len(adapter.factors)} modules"
    return Training("lora", f"{text}, in {container.description}" if container else text)


def _no_longer_ignored(note: str, name: str) -> str:
    head = "Ignored files: "
    if not note.startswith(head):
        return note
    left = [each for each in note.removeprefix(head).removesuffix(".").split(", ") if each != name]
    return f"{head}{', '.join(left)}." if left else ""
