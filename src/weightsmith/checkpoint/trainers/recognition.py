"""Tells the checkpoints of torchtitan, Meta and Mistral by their names, as their files are of general kinds."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.distributed import METADATA_NAME
from weightsmith.checkpoint.containers.megatron import MEGATRON_EMBEDDING, Megatron
from weightsmith.checkpoint.containers.model_parallel import NUMBERED_FILE
from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.layout_names import CONSOLIDATED, TITAN_0_2, TITAN_0_3, TITAN_0_4
from weightsmith.checkpoint.leftovers import is_trainer_state
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import TOKENIZER_FILE, TOKENIZER_NAME
from weightsmith.checkpoint.tensors import Table
from weightsmith.checkpoint.trainers.params import EMBEDDING, PARAMS_NAME, QUERIES, config_from_params, is_mistrals
from weightsmith.checkpoint.training import GIVE_CONFIG, DerivedConfig, Training
from weightsmith.support.errors import InputError

_RELEASES = (
    (TITAN_0_4, "0.4", ("wqkv.weight", "w13.weight")),
    (TITAN_0_3, "0.3", ("lm_head.weight", "qkv_linear.wq.weight")),
    (TITAN_0_2, "0.2", ("wq.weight", "wq_a.weight")),
)
"""Each with the endings of names that no older release has."""


def recognised(folder: Folder, opened: Opened) -> Opened:
    if opened.training or opened.own_layout or not opened.files:
        return opened
    if opened.files[0] == METADATA_NAME and MEGATRON_EMBEDDING in opened.ranks[ONLY_RANK]:
        return Megatron().open(folder, [METADATA_NAME])  # It was copied without the files that mark it.
    if opened.files[0].endswith(METADATA_NAME):
        return _torchtitan(folder, opened)
    if opened.files[0].startswith("consolidated") and not opened.files[0].endswith(".gguf"):
        return _consolidated(folder, opened)
    return opened


def _torchtitan(folder: Folder, opened: Opened) -> Opened:
    names = [name for name in opened.ranks[ONLY_RANK] if not is_trainer_state(name)]

    def has(*endings: str) -> bool:
        return any(f".{name}".endswith(tuple(f".{ending}" for ending in endings)) for name in names)

    if not (has(EMBEDDING) and has("attention_norm.weight") and has("wo.weight")):
        return opened
    for layout, release, endings in _RELEASES:
        if has(*endings):
            training = Training("torchtitan", f"torchtitan {release}'s distributed checkpoint")
            lacking = f"{folder.location}: torchtitan saves no config. {GIVE_CONFIG}"
            return replace(opened, own_layout=layout, training=training, derive_config=partial(_only_given, lacking))
    return opened


def _consolidated(folder: Folder, opened: Opened) -> Opened:
    tensors = opened.ranks[ONLY_RANK]
    if not all(name in tensors and len(tensors[name].shape) == 2 for name in (EMBEDDING, QUERIES)):
        return opened
    files = list(opened.files)
    if folder.has(PARAMS_NAME):
        (path,) = folder.fetch([PARAMS_NAME])
        params = parse_object(read_limited(path, MAX_CONFIG_BYTES), path)
        derive = partial(_from_params, folder, path, params, tensors, _lost_ranks(folder, files, params, tensors))
        opened, mistrals = replace(opened, files=[*files, PARAMS_NAME]), is_mistrals(params)
    else:
        lacking = f"{folder.location}: has no {PARAMS_NAME} to derive a config from. {GIVE_CONFIG}"
        derive, mistrals = partial(_only_given, lacking), not NUMBERED_FILE.fullmatch(files[0])
    ranks = f", on {len(files)} ranks" if len(files) > 1 and NUMBERED_FILE.fullmatch(files[0]) else ""
    publisher = "Mistral" if mistrals else "Meta"
    training = Training(publisher.lower(), f"{publisher}'s consolidated files{ranks}")
    return replace(opened, own_layout=CONSOLIDATED, training=training, derive_config=derive)


def _only_given(lacking: str, given: Config | None) -> DerivedConfig:
    return DerivedConfig(given, refusal="" if given else lacking)


def _from_params(
    folder: Folder, path: Path, params: Mapping[str, Any], tensors: Table, refusal: str, given: Config | None
) -> DerivedConfig:
    if refusal:
        return DerivedConfig(given, refusal=refusal)
    derived = config_from_params(path, params, tensors, given)
    return derived if given else replace(derived, notes=[*derived.notes, *_tokenizer_advice(folder.names)])


def _lost_ranks(folder: Folder, files: Collection[str], params: Mapping[str, Any], tensors: Table) -> str:
    """No file says how many there are, but together they must hold every head."""
    heads, size = params.get("n_heads"), params.get("head_dim")
    due = heads * size if type(heads) is int and type(size) is int else params.get("dim")
    rows, numbered = tensors[QUERIES].shape[0], list(filter(NUMBERED_FILE.fullmatch, folder.names))
    if type(due) is not int or rows in (0, due) or not set(files) <= set(numbered) or due * len(files) % rows:
        return ""
    ranks = due * len(files) // rows
    found = f"{folder.location}: by {PARAMS_NAME} the model was saved on {ranks} ranks"
    if len(files) < len(numbered):
        return f"{found}, and this is the file of one. Give the folder."
    if ranks < len(files):
        raise InputError(f"{found}, but there are {len(files)} consolidated files. Remove those that are stale.")
    raise InputError(
        f"{found}, as {QUERIES} has {rows} of its {due} rows. It lacks consolidated.{len(files):02}.pth"
        f"{' and those after it' if ranks > len(files) + 1 else ''}. Download or copy every rank's file."
    )


def _tokenizer_advice(names: Collection[str]) -> list[str]:
    own = [name for name in names if TOKENIZER_FILE.fullmatch(name) and re.match(r"tekken|tokenizer\.model", name)]
    if not own or TOKENIZER_NAME in names:
        return []
    return [
        f"{own[0]} is carried over as it is. transformers may not load it, and it has no chat template: give the "
        f"published model's hub id as --config, or put its {TOKENIZER_NAME} and tokenizer_config.json in the source."
    ]
