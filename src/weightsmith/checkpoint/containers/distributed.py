"""`torch.distributed.checkpoint` folders, in which each rank has saved its chunks of the tensors."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from weightsmith.checkpoint.containers.container import Opened, require_download
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.training import TRAINER_FSDP, Training
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans

METADATA_NAME = ".metadata"
_RANK_METADATA = re.compile(r"__([0-9]{1,6})\.metadata")
_RANK_DATA = re.compile(r"__([0-9]{1,6})_[0-9]+\.distcp")
_RANK_SHARD = re.compile(r"shard-[0-9]{5}-model-[0-9]{5}-of-[0-9]{5}\.safetensors")
_ACCELERATE_FOLDER = re.compile(r"pytorch_model_fsdp_[0-9]+")
_ACCELERATE_KEY = "model."


class Distributed:
    """`*.distcp` files with one `.metadata`; or with one for each rank, after `use_collectives=False`."""

    def claims(self, names: Sequence[str], location: str) -> list[str]:
        if METADATA_NAME in names:
            return [METADATA_NAME]
        described = _ranks(_RANK_METADATA, names)
        last = max(described | _ranks(_RANK_DATA, names), default=0)
        if described and (absent := set(range(last + 1)) - described):
            raise InputError(f"{location}: lacks __N.metadata for rank {spans(absent)}. Copy every rank's files here.")
        return list(filter(_RANK_METADATA.fullmatch, names))

    def takes(self, name: str) -> bool:
        return name == METADATA_NAME

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.distributed_metadata import Described

        described = Described(folder, files)
        is_accelerates = any(map(_ACCELERATE_FOLDER.fullmatch, (folder.path.name, described.saved_as)))
        return _as_accelerate_saved(described.opened()) if is_accelerates else described.opened()


def _as_accelerate_saved(opened: Opened) -> Opened:
    """It puts the state dict under the key `model`."""
    stored = opened.ranks[ONLY_RANK]
    if not all(name.startswith(_ACCELERATE_KEY) for name in stored):
        return opened
    table = {(new := name.removeprefix(_ACCELERATE_KEY)): replace(tensor, name=new) for name, tensor in stored.items()}
    training = Training(TRAINER_FSDP, "FSDP state, as Trainer and accelerate save it")
    return replace(opened, ranks={ONLY_RANK: table}, nested_under=frozenset(), training=training)


class DistributedShards:
    """What `HuggingFaceStorageWriter(save_distributed=True)` leaves: safetensors of chunks, and no metadata."""

    def claims(self, names: Sequence[str], location: str) -> list[str]:
        return list(filter(_RANK_SHARD.fullmatch, names))

    def takes(self, name: str) -> bool:
        return False

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.distributed_chunks import join_chunk_files

        require_download(folder)
        note = f"Joined from chunks, up to {max(files)}. No file gives the whole shapes, so check that no rank is lost."
        return Opened({ONLY_RANK: join_chunk_files(folder.location, folder.fetch(files))}, files, [note])


def _ranks(pattern: re.Pattern[str], names: Sequence[str]) -> set[int]:
    return {int(found[1]) for found in map(pattern.fullmatch, names) if found}
