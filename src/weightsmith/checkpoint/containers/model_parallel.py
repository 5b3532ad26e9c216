"""Meta's `consolidated.NN.pth`, in which each model-parallel rank has saved its piece of every matrix."""

import re
from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import MIXED_SAVES, Opened, not_tensors, require_download
from weightsmith.checkpoint.containers.replicas import Replica, require_equal
from weightsmith.checkpoint.containers.shards import join_tables
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.strided import PlacedChunk, StridedStore, View, row_major
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans, summary

NUMBERED_FILE = re.compile(r"consolidated\.([0-9]{2,3})\.pth?")
_BY_COLUMNS = (".wo.weight", ".w2.weight")
_EMBEDDING, _FINAL_NORM = "tok_embeddings.weight", "norm.weight"


class ModelParallelFiles:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        found = [(int(match[1]), match[0]) for match in map(NUMBERED_FILE.fullmatch, names) if match]
        ranks = {rank for rank, _ in found}
        if len(ranks) < len(found):
            raise InputError(f"{location}: has two consolidated files for one rank. Remove the one that is stale.")
        if absent := set(range(max(ranks, default=0))) - ranks:
            raise InputError(
                f"{location}: lacks the file of rank {spans(absent)}, such as consolidated.{min(absent):02}.pth. "
                "Download or copy every rank's file."
            )
        return [name for _, name in sorted(found)]

    def takes(self, name: str) -> bool:
        return False

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.file_evidence import copies_among
        from weightsmith.checkpoint.containers.pickled import read_pickled

        require_download(folder)
        paths = folder.fetch(files)
        tables, others, nests = zip(*map(read_pickled, paths), strict=True)
        if len(tables) > 1 and all(_EMBEDDING in table for table in tables):
            table = _joined(tables, files, folder.location)
        else:
            table = join_tables(tables, "Their names are not Meta's, so it is not known how to join them.")
        notes = not_tensors(files[0], others[0])
        return Opened({ONLY_RANK: table}, files, notes, frozenset().union(*nests), warnings=copies_among(paths))


def _joined(tables: Sequence[Table], files: Sequence[str], where: str) -> Table:
    first = tables[0]
    for file, table in zip(files[1:], tables[1:], strict=True):
        if lone := sorted(first.keys() ^ table.keys()):
            raise InputError(f"{where}: only one of {files[0]} and {file} has {summary(lone)}. {MIXED_SAVES}")
        for name, tensor in table.items():
            if (tensor.dtype, tensor.shape) != (first[name].dtype, first[name].shape):
                ours, theirs = (f"{LONG_NAME[each.dtype]} {list(each.shape)}" for each in (first[name], tensor))
                raise InputError(f"{where}: {name} is {ours} in {files[0]}, and {theirs} in {file}. {MIXED_SAVES}")
            if len(tensor.shape) < 2:
                require_equal(Replica(first[name], None), Replica(tensor, None))
    # Llama 2 cuts its embedding by columns, and Llama 3 by rows.
    is_narrow = _FINAL_NORM in first and first[_EMBEDDING].shape[1:] != first[_FINAL_NORM].shape
    by_columns = (*_BY_COLUMNS, _EMBEDDING) if is_narrow else _BY_COLUMNS
    return {
        name: _along([table[name] for table in tables], int(name.endswith(by_columns)), where)
        if len(tensor.shape) > 1
        else tensor
        for name, tensor in first.items()
    }


def _along(pieces: Sequence[StoredTensor], axis: int, where: str) -> StoredTensor:
    name, dtype, own = pieces[0].name, pieces[0].dtype, pieces[0].shape
    shape = tuple(size * len(pieces) if at == axis else size for at, size in enumerate(own))
    chunks = tuple(
        PlacedChunk(
            tuple(rank * size if at == axis else 0 for at, size in enumerate(own)),
            own,
            View(piece.store, piece.start, row_major(own)),
        )
        for rank, piece in enumerate(pieces)
    )
    return StoredTensor(name, dtype, shape, StridedStore(where, ITEMSIZE[dtype], shape, chunks), 0)
