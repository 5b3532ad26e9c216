"""The names of DeepSpeed's files, which number the ranks."""

import re
from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import require_every_rank
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

WHOLE_MODEL_FILE = "mp_rank_00_model_states.pt"
RANK_STATES = re.compile(r"((?:bf16_)?zero_pp_rank_)(0|[1-9][0-9]{0,6})(_mp_rank_00_(?:model|optim)_states\.pt)")


def refuse_parallelism(where: object, what: str) -> None:
    raise InputError(
        f"{where}: shows that the run used {what}, and DeepSpeed's files do not say how to undo that. "
        "Load the checkpoint with the trainer, and save the whole model."
    )


def require_count(location: str, names: Sequence[str], count: int) -> None:
    """`names` are those of ranks 0, 1 and so on."""
    match = RANK_STATES.fullmatch(names[0])
    assert match
    require_every_rank(location, range(len(names)), count, f"{match[1]}{{}}{match[3]}")


def in_order(location: str, files: Sequence[str], kind: str) -> list[str]:
    found = [match for match in map(RANK_STATES.fullmatch, files) if match and kind in match[3]]
    found.sort(key=lambda match: int(match[2]))
    if len(sets := sorted({f"{match[1]}*{match[3]}" for match in found})) > 1:
        raise InputError(f"{location}: mixes the files of different saves: {listing(sets)}. Keep one set.")
    if found:
        ranks = [int(match[2]) for match in found]
        require_every_rank(location, ranks, ranks[-1] + 1, sets[0].replace("*", "{}"))
    return [match[0] for match in found]
