"""One rank's part of a tensor that FSDP saved, and where on the mesh of ranks it belongs."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.containers.inert import Record, SavedTensor, as_shape, brief
from weightsmith.checkpoint.containers.pickled import refuse_odd_tensor
from weightsmith.checkpoint.limits import MAX_DIMENSIONS
from weightsmith.checkpoint.tensors import Shape
from weightsmith.support.boxes import Box
from weightsmith.support.errors import InputError

Cuts = tuple[int | None, ...]
"""For each axis of the mesh, the axis of the tensor that it cuts; None where its ranks hold copies."""
_SAVE_AGAIN = "Load it with the trainer, and save it again as a distributed checkpoint or a full state dict."
_REFUSED = {
    "Partial": "its ranks hold terms that are still to be summed",
    "_StridedShard": "its rows are dealt out for tensor parallelism as well",
}


class RankPart(Struct, frozen=True):
    local: SavedTensor
    shape: Shape
    """Of the whole."""
    cuts: Cuts = ()
    coordinate: Shape | None = ()
    """None on a rank that is not in the mesh."""


def rank_part(value: Any, name: str, where: object) -> RankPart | None:
    """None for an entry that is no tensor."""
    if type(value) is SavedTensor:
        return RankPart(value, value.shape)
    if type(value) is not Record:
        return None
    kind = value.args[1] if value.name == "_rebuild_from_type_v2" and value.args else value
    if kind.name == "ShardedTensor":
        raise InputError(
            f"{where}: {name} is a ShardedTensor, as FSDP1 saves with no device mesh. Only DTensors are joined. "
            f"{_SAVE_AGAIN}"
        )
    if kind.name != "DTensor" or not value.args:
        refuse_odd_tensor(value, name, where)
        return None
    _, _, args, state = value.args
    state = state[1] if type(state) is tuple else state
    local, spec, shape = state["_local_tensor"], state["_spec"].fields, as_shape(args[2])
    if type(local) is not SavedTensor:
        refuse_odd_tensor(local, name, where)
        raise TypeError(f"{name} holds {brief(local)}")
    cuts = tuple(_cut_axis(placement, shape, name, where) for placement in spec["placements"][:MAX_DIMENSIONS])
    _require_plain_order(spec.get("shard_order"), name, where)
    coordinate = spec["mesh"].fields["_coordinate_on_dim"]
    coordinate = None if coordinate is None else as_shape(coordinate)
    if coordinate is not None and len(coordinate) != len(cuts):
        raise ValueError(f"{name} has {len(cuts)} placements on a mesh of {len(coordinate)} axes")
    return RankPart(local, shape, cuts, coordinate)


def _cut_axis(placement: Any, shape: Shape, name: str, where: object) -> int | None:
    if placement.name == "Replicate":
        return None
    if placement.name != "Shard":
        why = _REFUSED.get(placement.name, "only Shard and Replicate are known")
        raise InputError(f"{where}: {name} is placed as {placement.name}, which is not joined: {why}. {_SAVE_AGAIN}")
    axis = placement.fields["dim"]
    if type(axis) is not int or not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} {list(shape)} is cut along axis {brief(axis)}")
    return axis % len(shape)


def _require_plain_order(entries: Any, name: str, where: object) -> None:
    """Where several axes of the mesh cut one of the tensor, newer releases of torch let them do so in any order."""
    for entry in (entries or ())[:MAX_DIMENSIONS]:
        axes = as_shape(entry.args[1])
        if list(axes) != sorted(axes):
            raise InputError(f"{where}: {name} is cut by the mesh's axes in the order {list(axes)}. {_SAVE_AGAIN}")


def box_at(shape: Shape, cuts: Cuts, coordinate: Shape, mesh: Sequence[int]) -> Box:
    """Each cut gives pieces of ceil(size / ranks), so the last ones may be short or empty."""
    corner, sizes = [0] * len(shape), list(shape)
    for axis, index, ranks in zip(cuts, coordinate, mesh, strict=True):
        if axis is not None:
            step = -(-sizes[axis] // ranks)
            first = min(index * step, sizes[axis])
            corner[axis], sizes[axis] = corner[axis] + first, min(step, sizes[axis] - first)
    return tuple(corner), tuple(sizes)
