"""What DeepSpeed's two kinds of file say, checked and detached from their pickles."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.containers.inert import Record, SavedTensor, as_shape, brief, expecting, load_saved
from weightsmith.checkpoint.containers.pickled import refuse_odd_tensor
from weightsmith.checkpoint.containers.zero_names import refuse_parallelism
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.limits import MAX_NAME_LENGTH, MAX_TENSORS, check_limit
from weightsmith.checkpoint.tensors import Shape, StoredTensor, Table, read_bytes
from weightsmith.support.errors import InputError

_MOST_GROUPS = 100_000
_STEP_FORMATS = {"F32": "<f", "F64": "<d", "I64": "<q", "I32": "<i"}


class ModelStates(Struct, frozen=True, kw_only=True):
    path: Path
    module: Table
    """In the training dtype. Under stage 3, parameters are empty here."""
    groups: list[dict[str, Shape]] | None
    """The trained parameters of each optimizer group, in their order. None without ZeRO."""
    frozen_shapes: dict[str, Shape]
    frozen: Table
    without_frozen: bool
    """Whether none were listed. Stage 1 never lists them."""
    aliases: dict[str, str]
    step: int | None
    samples: int | None


class MasterStates(Struct, frozen=True, kw_only=True):
    path: Path
    stage: int
    ranks: int
    flats: list[StoredTensor]
    """This rank's part of each group."""
    paddings: list[Shape] | None
    """For each group, the elements that follow each parameter."""
    step: float | None
    placed: Mapping[tuple[int, str], tuple[int, int]]
    """By group and parameter, the start and the length of its fragment in this rank's part, if the file says."""


def read_model_states(path: Path) -> ModelStates:
    with expecting(path, "DeepSpeed's model states"):
        state = load_saved(path).value
        if _integer(state.get("mp_world_size")) not in (None, 1):
            refuse_parallelism(path, "tensor or pipeline parallelism")
        if state.get("ds_autoep_layers") or state.get("autoep_layers"):
            refuse_parallelism(path, "expert parallelism")
        groups, aliases = state.get("param_shapes"), state.get("shared_params") or {}
        groups = [groups] if type(groups) is dict else groups  # Early releases had one group.
        check_limit(path, "parameters", sum(len(group) + 1 for group in groups or ()), MAX_TENSORS)
        return ModelStates(
            path=path,
            module=_tensors(state["module"], path),
            groups=None if groups is None else list(map(_shapes, groups)),
            frozen_shapes=_shapes(state.get("frozen_param_shapes") or {}),
            frozen=_tensors(state.get("frozen_param_fragments") or {}, path),
            without_frozen=state.get("frozen_param_shapes", {}) is None,
            aliases={_name(a): _name(b) for a, b in (aliases.items() if type(aliases) is dict else aliases)},
            step=_integer(state.get("global_steps")),
            samples=_integer(state.get("global_samples")),
        )


def read_master_states(path: Path) -> MasterStates:
    with expecting(path, "DeepSpeed's optimizer states"):
        state = load_saved(path).value["optimizer_state_dict"]
        stage = state.get("zero_stage", 1)  # The bfloat16 optimizer of stage 1 leaves it out.
        stage = stage.args[0] if type(stage) is Record and stage.args else stage
        if _integer(stage) not in (1, 2, 3):
            raise ValueError(f"its zero_stage is {brief(stage)}")
        counts = state["partition_count"]
        counts = {as_shape([count])[0] for count in (counts if type(counts) is list else [counts])}
        if len(counts) > 1:
            refuse_parallelism(path, "expert parallelism")
        flats = state["fp32_flat_groups" if stage == 3 else "single_partition_of_fp32_groups"]
        paddings = state.get("param_alignment_paddings")
        check_limit(path, "groups", len(flats), _MOST_GROUPS)
        check_limit(path, "paddings", sum(len(group) + 1 for group in paddings or ()), MAX_TENSORS)
        return MasterStates(
            path=path,
            stage=stage,
            ranks=counts.pop(),
            flats=[_flat(flat, index, path) for index, flat in enumerate(flats)],
            paddings=None if paddings is None else [tuple(as_shape([n])[0] for n in group) for group in paddings],
            step=_optimizer_step(state),
            placed=_placed(state.get("param_slice_mappings") or [], path),
        )


def _flat(value: Any, index: int, path: Path) -> StoredTensor:
    if type(value) is not SavedTensor:
        raise InputError(
            f"{path}: expected the master weights of group {index}, found {brief(value)}. A run that offloads to NVMe "
            "keeps them elsewhere. Load the checkpoint with the trainer, and save the whole model."
        )
    flat = value.stored(f"group {index}")
    if flat.dtype not in FLOATS or len(flat.shape) != 1:
        raise ValueError(f"the master weights of group {index} are {value}")
    return flat


def _optimizer_step(state: dict[str, Any]) -> float | None:
    """The one number that is taken from the optimizer's own state. Each optimizer keeps it elsewhere, or not at all."""
    inner = state.get("base_optimizer_state", state.get("optimizer_state_dict"))
    holders: list[Any] = [{"step": state.get("base_optimizer_state_step")}]
    if type(inner) is dict and type(inner.get("state")) is dict and type(inner.get("param_groups")) is list:
        holders += [*inner["state"].values(), *inner["param_groups"]]
    step = next((each["step"] for each in holders if type(each) is dict and each.get("step") is not None), None)
    if type(step) is SavedTensor and step.shape in ((), (1,)):
        with suppress(InputError, KeyError):  # It may have been cut out to save space.
            tensor = step.stored("step")
            data = read_bytes(tensor, 0, tensor.nbytes)
            (step,) = struct.unpack(_STEP_FORMATS[tensor.dtype], data)
    return step if isinstance(step, int | float) and 0 <= step < 1 << 62 else None


def _placed(mappings: Any, path: Path) -> dict[tuple[int, str], tuple[int, int]]:
    check_limit(path, "fragments", sum(len(group) + 1 for group in mappings), MAX_TENSORS)
    found = {}
    for index, group in enumerate(mappings):
        for name, address in group.items():
            fields = address.fields if type(address) is Record else {}
            if type(fields.get("start")) is int and type(fields.get("numel")) is int:
                found[index, _name(name)] = fields["start"], fields["numel"]
    return found


def _tensors(entries: Any, path: Path) -> Table:
    check_limit(path, "entries", len(entries), MAX_TENSORS)
    for name, value in entries.items():
        refuse_odd_tensor(value, _name(name), path)
    return {name: value.stored(name) for name, value in entries.items() if type(value) is SavedTensor}


def _shapes(entries: Any) -> dict[str, Shape]:
    return {_name(name): as_shape(shape) for name, shape in entries.items()}


def _name(value: Any) -> str:
    if type(value) is not str or len(value) > MAX_NAME_LENGTH:
        raise TypeError(f"expected a parameter's name, found {brief(value)}")
    return value


def _integer(value: Any) -> int | None:
    return value if type(value) is int else None
