"""Makes a file that holds its own settings into a checkpoint that the reference can open."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.quantization import SCHEME_KEY
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.rope import ROPE_KEYS
from weightsmith.reference.codecs.ggml import decoded
from weightsmith.reference.layouts.gguf.settings.architectures import ARCHITECTURES, CLASSES
from weightsmith.reference.layouts.gguf.settings.keys import ARCHITECTURE, BOOL, Keys, UnusableKey
from weightsmith.support.errors import InputError

_UNROUNDED_RAMP = (
    "llama.cpp rounds the ends of YaRN's ramp to whole pairs, which this model's authors do not, and no key changes "
    "that. The file was run as they would run it."
)
_NO_IDS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
"""A class's defaults may lie outside the vocabulary."""


def readable(checkpoint: Checkpoint, config: Config) -> Checkpoint:
    """With every tensor in floats."""
    tensors = {name: decoded(tensor) for name, tensor in checkpoint.tensors.items()}
    return replace(checkpoint, ranks={ONLY_RANK: tensors}, optional_config=config)


def own_config(checkpoint: Checkpoint, like: Config | None) -> Config:
    return Config.of(read_keys(checkpoint, like).config, Path(checkpoint.location))


def read_keys(checkpoint: Checkpoint, like: Config | None) -> Keys:
    """`like` is the config of the model that the file is said to be. It gives the class, and no setting of the text."""
    keys = Keys(checkpoint)
    if (architecture := ARCHITECTURES.get(keys.architecture)) is None:
        raise InputError(
            f"{checkpoint.location}: cannot judge it, as its {ARCHITECTURE} is {keys.architecture or 'absent'!s:.60}, "
            f"and the reference knows {', '.join(sorted(ARCHITECTURES))}. `inspect` and `diff` work on any file."
        )
    if like and like.architecture not in CLASSES:
        raise InputError(f"{checkpoint.location}: cannot judge it, as {like.architecture} has no binding for GGUF.")
    if turned := next((key for key in keys.metadata if ".hadamard." in key), None):
        raise InputError(f"{checkpoint.location}: cannot judge it, as {turned} says that its weights are rotated.")
    name = architecture.read(keys) or architecture.classes[0]
    _settle_the_ramp(keys, like)
    if like and like.architecture not in architecture.classes:
        explanation = f"is {keys.architecture}, which cannot hold a {like.architecture}"
        raise UnusableKey(checkpoint.location, ARCHITECTURE, explanation)
    if like and ("Mixtral" in name) != ("Mixtral" in like.architecture):
        keys.refuse(
            "expert_count", f"{keys.state(keys.whole('expert_count'))}, and the source is a {like.architecture}"
        )
    keys.config = _as_class(keys.config | _NO_IDS, like) if like else keys.config | _NO_IDS | {"architectures": [name]}
    return keys


def unread_keys(keys: Keys) -> list[str]:
    return [key for key in keys.metadata if key.startswith(keys.whole("")) and key not in keys.taken]


def _settle_the_ramp(keys: Keys, like: Config | None) -> None:
    """A departure that every file of such a model shares is no fault of this one."""
    stated = keys.get("rope.scaling.yarn_truncate", BOOL, True)
    parameters, theirs = keys.config.get("rope_parameters", {}), like and like.values.readable().get("rope_scaling")
    if parameters.get("rope_type") != "yarn":
        return
    parameters["truncate"] = bool(theirs.get("truncate", True)) if theirs else stated
    if not parameters["truncate"]:
        keys.warnings.append(_UNROUNDED_RAMP)


def _as_class(text: dict[str, Any], like: Config) -> dict[str, Any]:
    """A wrapper keeps what it says of its towers, so that its weights and blocks have the source's names."""
    if "vision_config" not in like.raw:
        return text | {key: like.raw[key] for key in ("architectures", "model_type") if key in like.raw}
    outer = {key: value for key, value in like.raw.items() if key not in (*text, *ROPE_KEYS, SCHEME_KEY)}
    inner = {key: value for key, value in like.raw.get(TEXT_CONFIG, {}).items() if key == "model_type"}
    return outer | {TEXT_CONFIG: text | inner, "tie_word_embeddings": text["tie_word_embeddings"]}
