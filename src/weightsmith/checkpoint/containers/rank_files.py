"""Safetensors files whose names say which tensor-parallel rank, and which pipeline stage, they are for."""

import re
from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.headers import read_safetensors
from weightsmith.checkpoint.containers.shards import join_tables
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.limits import check_limit
from weightsmith.checkpoint.ranks import MAX_RANKS, Parallelism, Rank
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans

_NUMBER = "0|[1-9][0-9]{0,5}"
RANK_FILE = re.compile(
    rf"model-(?:rank|pp-(?P<stage>{_NUMBER})-tp)-(?P<tensor>{_NUMBER})-part-(?P<part>.*)\.safetensors"
)


def rank_file_name(rank: Rank, pipelined: bool, part: int | str) -> str:
    owner = f"pp-{rank.stage}-tp-{rank.tensor}" if pipelined else f"rank-{rank.tensor}"
    return f"model-{owner}-part-{part}.safetensors"


class RankFiles:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        return [name for name in names if RANK_FILE.fullmatch(name)]

    def takes(self, name: str) -> bool:
        return False  # One such file is read as ordinary safetensors.

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        found = [match for match in map(RANK_FILE.fullmatch, files) if match]
        parts: dict[Rank, dict[str, str]] = {}
        for match in found:
            parts.setdefault(Rank(int(match["tensor"]), int(match["stage"] or 0)), {})[match["part"]] = match[0]
        grid = Parallelism(1 + max(rank.tensor for rank in parts), 1 + max(rank.stage for rank in parts))
        _check_one_scheme(folder.location, found, grid)
        _check_complete(folder.location, list(parts), grid)
        notes = [
            f"The files {rank_file_name(rank, grid.pp > 1, '*')} are parts {spans(map(int, own))}: one may be missing."
            for rank, own in parts.items()
            if all(map(str.isdecimal, own)) and max(map(int, own)) >= len(own)
        ]
        tables = read_safetensors(folder, files)
        advice = "A rank may hold each tensor once: remove the stale part."
        ranks = {rank: join_tables([tables[name] for name in parts[rank].values()], advice) for rank in grid.ranks}
        return Opened(ranks, files, notes)


def _check_one_scheme(location: str, found: Sequence[re.Match[str]], grid: Parallelism) -> None:
    staged = [match[0] for match in found if match["stage"]]
    if staged and (plain := [match[0] for match in found if not match["stage"]]):
        raise InputError(
            f"{location}: has both {plain[0]} and {staged[0]}, which are two ways to split a model. "
            "Remove the stale set."
        )
    if staged and grid.pp == 1:
        raise InputError(f"{location}: has {staged[0]}, but no second stage. Copy model-pp-1-* and the rest here.")


def _check_complete(location: str, present: Sequence[Rank], grid: Parallelism) -> None:
    check_limit(location, "ranks", grid.tp * grid.pp, MAX_RANKS)
    if absent := [rank for rank in grid.ranks if rank not in present]:
        stage = absent[0].stage
        lacking = spans(rank.tensor for rank in absent if rank.stage == stage)
        raise InputError(
            f"{location}: has rank {spans(rank.tensor for rank in present)}, but not rank {lacking}"
            f"{f' in stage {stage}' if grid.pp > 1 else ''}. Copy {rank_file_name(absent[0], grid.pp > 1, '*')} here."
        )
