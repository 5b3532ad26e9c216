"""Megatron's `torch_dist`: a distributed checkpoint whose layers may be stacked, with its settings in or beside it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.distributed import METADATA_NAME, Distributed
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.layout_names import MEGATRON
from weightsmith.checkpoint.limits import MAX_TENSORS, check_limit
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.strided import Chunk, StridedStore
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.checkpoint.training import DerivedConfig, Training
from weightsmith.support.errors import InputError

if TYPE_CHECKING:
    from weightsmith.checkpoint.containers.distributed_metadata import Described
    from weightsmith.checkpoint.trainers.megatron_settings import MegatronSettings

MEGATRON_EMBEDDING = "embedding.word_embeddings.weight"
_BACKEND, COMMON_NAME, _RUN_CONFIG = "metadata.json", "common.pt", "run_config.yaml"
_COMMON_ITEM = "common_state/shard_0_1"
_STATE = re.compile(
    r"(chained_\d+\.)*optimizer[./].*|(rng_state|common_state|rerun_state_machine).*|.*\._extra_state.*"
)
_STACKED = re.compile(r"decoder\.layers\.(?!\d+\.)(.+)")


class Megatron:
    """Gives each layer's tensors under its number, as the model's own state dict has them."""

    def claims(self, names: Sequence[str], location: str) -> list[str]:
        return [METADATA_NAME] if METADATA_NAME in names and {_BACKEND, COMMON_NAME, _RUN_CONFIG} & {*names} else []

    def takes(self, name: str) -> bool:
        return False

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.distributed_metadata import Described
        from weightsmith.checkpoint.trainers.megatron_config import LAYOUT_FLAGS, config_from_megatron

        described = Described(folder, files, wanted=lambda name: not _STATE.fullmatch(name))
        if MEGATRON_EMBEDDING not in described.names:
            return Distributed().open(folder, files)
        opened, settings = described.opened(), _settings(folder, described)
        tensors = _by_layer(opened.ranks[ONLY_RANK], folder.location)
        if MEGATRON_EMBEDDING not in tensors or len(tensors[MEGATRON_EMBEDDING].shape) != 2:
            raise InputError(f"{folder.location}: {MEGATRON_EMBEDDING} is not a matrix. Save the checkpoint again.")
        flags = {name: settings is not None and settings.values.get(name) is True for name in LAYOUT_FLAGS}
        rows = tensors[MEGATRON_EMBEDDING].shape[0]
        variant = {**flags, "padded_vocab_size": rows}
        derive = partial(config_from_megatron, settings, tensors, rows) if settings else partial(_unstated, folder)
        program = "Megatron-Bridge" if settings and settings.path.name == _RUN_CONFIG else "Megatron"
        return replace(
            opened,
            ranks={ONLY_RANK: tensors},
            files=[*opened.files, *filter(folder.has, (_BACKEND, COMMON_NAME, _RUN_CONFIG))],
            own_layout=MEGATRON,
            training=Training("megatron", f"{program}'s torch_dist checkpoint", variant),
            derive_config=derive,
        )


def _settings(folder: Folder, described: "Described") -> "MegatronSettings | None":
    from weightsmith.checkpoint.containers.inert import load_saved
    from weightsmith.checkpoint.trainers.megatron_settings import from_arguments, from_run_config

    if folder.has(_RUN_CONFIG):
        return from_run_config(folder.fetch([_RUN_CONFIG])[0])
    if found := from_arguments(folder.path / _COMMON_ITEM.partition("/")[0], described.object(_COMMON_ITEM)):
        return found
    paths = folder.fetch([COMMON_NAME] if folder.has(COMMON_NAME) else [])
    return from_arguments(paths[0], load_saved(paths[0]).value) if paths else None


def _unstated(folder: Folder, given: Config | None) -> DerivedConfig:
    lacking = f"has neither Megatron's args, which {COMMON_NAME} usually holds, nor a {_RUN_CONFIG}"
    if given is None:
        advice = "Copy that file here, or give the model's config with --config FILE or a hub id."
        return DerivedConfig(None, refusal=f"{folder.location}: {lacking}, so the config cannot be derived. {advice}")
    taken = "rotary_interleaved and layernorm_zero_centered_gamma are taken to be off, as they are by default"
    return DerivedConfig(given, warnings=[f"the checkpoint {lacking}, so {taken}"])


def _by_layer(stored: Table, where: str) -> Table:
    tensors: dict[str, StoredTensor] = {}
    for name, tensor in stored.items():
        layers = {name: tensor}
        if (stacked := _STACKED.fullmatch(name)) and tensor.shape:
            check_limit(where, "tensors", len(tensors) + tensor.shape[0], MAX_TENSORS)
            layers = {each.name: each for each in _unstacked(tensor, stacked[1])}
        if twice := layers.keys() & tensors.keys():
            raise InputError(f"{where}: holds {min(twice)} both alone and in a stack. It may mix two saves.")
        tensors |= layers
    return tensors


def _unstacked(stack: StoredTensor, ending: str) -> Iterator[StoredTensor]:
    """A layer keeps only its own chunks: a stack may have tens of thousands, and each job is sent its tensor's."""
    one, chunks = replace(stack, shape=stack.shape[1:]), list[list[Chunk]]([] for _ in range(stack.shape[0]))
    for chunk in stack.store.chunks if isinstance(stack.store, StridedStore) else ():
        for layer in range(chunk.corner[0], chunk.corner[0] + chunk.shape[0]):
            chunks[layer].append(chunk)
    for layer, own in enumerate(chunks):
        store = replace(stack.store, chunks=tuple(own)) if isinstance(stack.store, StridedStore) else stack.store
        yield replace(one, name=f"decoder.layers.{layer}.{ending}", store=store, start=one.start + layer * one.nbytes)
