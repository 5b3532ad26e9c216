"""FSDP's state dict, saved by each rank for itself: verl's files, and accelerate's without a distributed checkpoint."""

import re
from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import Opened, require_download, require_every_rank
from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.training import FSDP_RANKS, Training
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_NUMBER = "0|[1-9][0-9]{0,6}"
_RANK_FILE = re.compile(
    rf"(?P<stem>model_world_size_(?P<count>{_NUMBER})_rank_|pytorch_model_fsdp(_[0-9]+)?_rank)"
    rf"(?P<rank>{_NUMBER})(?P<suffix>\.pt|\.bin)"
)
_SETTINGS_NAME = "fsdp_config.json"


class FsdpRanks:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        found = sorted(filter(None, map(_RANK_FILE.fullmatch, names)), key=lambda match: int(match["rank"]))
        if not found:
            return []
        if len(sets := sorted({f"{match['stem']}*{match['suffix']}" for match in found})) > 1:
            raise InputError(f"{location}: mixes the rank files of different saves: {listing(sets)}. Keep one set.")
        count = int(found[0]["count"] or int(found[-1]["rank"]) + 1)
        require_every_rank(location, [int(match["rank"]) for match in found], count, sets[0].replace("*", "{}"))
        return [match[0] for match in found]

    def takes(self, name: str) -> bool:
        return bool(_RANK_FILE.fullmatch(name))

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.file_evidence import require_one_step, written_far_apart
        from weightsmith.checkpoint.containers.fsdp_pieces import join_ranks

        require_download(folder)
        if len(files) < len(self.claims(folder.names, folder.location)):
            raise InputError(f"{folder.location}/{files[0]}: holds one rank's pieces. Give its folder.")
        used = [*files, *_check_settings(folder, len(files))]
        paths = folder.fetch(files)
        require_one_step(paths)
        table, notes = join_ranks(folder.location, paths)
        training = Training(FSDP_RANKS, f"FSDP state, in the files of {len(files)} rank{'s' * (len(files) > 1)}")
        return Opened({ONLY_RANK: table}, used, notes, training=training, warnings=written_far_apart(folder, files))


def _check_settings(folder: Folder, count: int) -> list[str]:
    if not folder.has(_SETTINGS_NAME):
        return []
    (path,) = folder.fetch([_SETTINGS_NAME])
    stated = parse_object(read_limited(path, MAX_CONFIG_BYTES), path).get("world_size", count)
    if stated != count:
        raise InputError(
            f"{path}: world_size is {stated!r:.40}, but the model's files are for {count} ranks. "
            "They may come from different saves: copy one step's folder, whole."
        )
    return [_SETTINGS_NAME]
