"""Makes a model's tensors from ZeRO's flat groups, its frozen parameters and its buffers."""

import math
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from weightsmith.checkpoint.containers.container import MIXED_SAVES, Opened
from weightsmith.checkpoint.containers.file_evidence import copies_among
from weightsmith.checkpoint.containers.zero_evidence import check_against_module, lists_other_fragments, require_alike
from weightsmith.checkpoint.containers.zero_files import (
    MasterStates,
    ModelStates,
    read_master_states,
    read_model_states,
)
from weightsmith.checkpoint.containers.zero_names import WHOLE_MODEL_FILE, require_count
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.joined import RunsStore, in_float32
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import Shape, Store, StoredTensor, Table
from weightsmith.checkpoint.training import FROZEN_ADVICE, ZERO, Training
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def join_zero(location: str, model_files: Sequence[Path], master_files: Sequence[Path]) -> Opened:
    model, files = read_model_states(model_files[0]), [path.name for path in (*model_files, *master_files)]
    if not master_files:
        return Opened({ONLY_RANK: _without_zero(location, model)}, files, training=Training(ZERO, "DeepSpeed, stage 0"))
    first = read_master_states(master_files[0])
    require_count(location, files[len(model_files) :], first.ranks)
    if model.groups is None or (first.stage == 3) == (model.path.name == WHOLE_MODEL_FILE):
        raise InputError(f"{first.path}: is of stage {first.stage}, and {model.path.name} is not. {MIXED_SAVES}")
    flats, suspects = _read_masters(model, first, master_files)
    notes = []
    if first.stage == 3:
        require_count(location, files[: len(model_files)], first.ranks)
        shapes = {name: shape for group in model.groups for name, shape in group.items()}
        table = _dealt(location, shapes, flats)
        rest = _frozen_fragments(location, model, model_files)
    else:
        table = dict(_end_to_end(location, model.groups, first.paddings, flats))
        notes += check_against_module(table, model, suspects)
        rest = {name: _whole(name, model) for name in model.frozen_shapes}
    widen = first.flats and first.flats[0].dtype == "F32" and not any(".lora_" in name for name in table)
    whole = _completed(location, table, rest, model, first.stage, bool(widen))
    without_frozen = model.without_frozen and first.stage > 1
    if without_frozen:
        notes.append("It was saved with exclude_frozen_parameters, so any weight that was frozen is left out.")
    text = f"DeepSpeed ZeRO stage {first.stage}, on {first.ranks} rank{'s' * (first.ranks > 1)}"
    text += "" if model.step is None else f", at step {model.step}"
    training = Training(ZERO, text, without_frozen=without_frozen)
    return Opened({ONLY_RANK: whole}, files, notes, training=training, warnings=copies_among(master_files))


def _without_zero(location: str, model: ModelStates) -> Table:
    if model.groups is None:
        return model.module
    copy = f" For the 16-bit copy, give {model.path} itself." * (model.path.name == WHOLE_MODEL_FILE)
    raise InputError(
        f"{location}: lacks every rank's *zero_pp_rank_*_optim_states.pt, which hold the weights. Copy them here.{copy}"
    )


def _read_masters(
    model: ModelStates, first: MasterStates, paths: Sequence[Path]
) -> tuple[list[list[StoredTensor]], set[str]]:
    """Each rank's flat groups, and the files that seem to be another rank's. One header is held at a time."""
    flats, suspects, before = [], set(), [0] * len(first.flats)
    for path in paths:
        master = first if path == first.path else read_master_states(path)
        require_alike(first, master)
        if master.stage < 3 and lists_other_fragments(master, model, before):
            suspects.add(str(path))
        before = [count + flat.shape[0] for count, flat in zip(before, master.flats, strict=True)]
        flats.append(master.flats)
    return flats, suspects


def _end_to_end(
    location: str, groups: Sequence[dict[str, Shape]], paddings: list[Shape] | None, flats: list[list[StoredTensor]]
) -> Iterator[tuple[str, StoredTensor]]:
    """Stages 1 and 2: a group's parameters follow each other, through one rank's part after another."""
    for index, shapes in enumerate(groups):
        parts = [own[index] for own in flats]
        group, itemsize = _joined(location, parts), ITEMSIZE[parts[0].dtype]
        gaps = paddings[index] if paddings else (0,) * len(shapes)
        needed, held = sum(map(math.prod, shapes.values())) + sum(gaps), group.size // itemsize
        # The tail is padded so that each rank's part is aligned to 4 bytes.
        if not needed - sum(gaps[-1:]) <= held < needed + 2 * len(parts):
            raise InputError(
                f"{location}: the parameters of group {index} take {needed:,} values, and its ranks hold {held:,}. "
                f"{MIXED_SAVES}"
            )
        offset = 0
        for (name, shape), gap in zip(shapes.items(), gaps, strict=True):
            store = RunsStore.of(location, group.runs(offset * itemsize, math.prod(shape) * itemsize))
            yield name, StoredTensor(name, parts[0].dtype, shape, store, 0)
            offset += math.prod(shape) + gap


def _dealt(location: str, shapes: dict[str, Shape], flats: list[list[StoredTensor]]) -> dict[str, StoredTensor]:
    """Stage 3: each parameter takes the next ceil(size / ranks) values of every rank."""
    ranks, dtype = [_joined(location, own) for own in flats], flats[0][0].dtype if flats[0] else "F32"
    needed, itemsize = sum(-(-math.prod(shape) // len(ranks)) for shape in shapes.values()), ITEMSIZE[dtype]
    if odd := [rank for rank, own in enumerate(ranks) if own.size != needed * itemsize]:
        raise InputError(
            f"{location}: the parameters take {needed:,} values on each rank, and rank {odd[0]} holds "
            f"{ranks[odd[0]].size // itemsize:,}. {MIXED_SAVES}"
        )
    table, offset = {}, 0
    for name, shape in shapes.items():
        share = -(-math.prod(shape) // len(ranks)) * itemsize
        store = RunsStore.of(location, (run for own in ranks for run in own.runs(offset, share)))
        table[name], offset = StoredTensor(name, dtype, shape, store, 0), offset + share
    return table


def _frozen_fragments(location: str, first: ModelStates, paths: Sequence[Path]) -> dict[str, StoredTensor]:
    stores: dict[str, list[Store]] = {name: [] for name in first.frozen_shapes}
    starts = {name: array("q") for name in first.frozen_shapes}
    for path in paths:
        model = first if path == first.path else read_model_states(path)
        require_alike(first, model)
        for name, shape in first.frozen_shapes.items():
            part, share = model.frozen.get(name), -(-math.prod(shape) // len(paths))
            if part is None or (part.dtype, math.prod(part.shape)) != (first.frozen[name].dtype, share):
                raise InputError(f"{path}: lacks its {share:,} values of the frozen {name}. {MIXED_SAVES}")
            stores[name].append(part.store)
            starts[name].append(part.start)
    table = {}
    for name, shape in first.frozen_shapes.items():
        like, places = first.frozen[name], zip(stores.pop(name), starts.pop(name), strict=True)
        store = RunsStore.of(location, ((*place, like.nbytes) for place in places))
        table[name] = StoredTensor(name, like.dtype, shape, store, 0)
    return table


def _whole(name: str, model: ModelStates) -> StoredTensor:
    tensor, shape = model.frozen.get(name), model.frozen_shapes[name]
    if tensor is None or math.prod(tensor.shape) != math.prod(shape):
        raise InputError(f"{model.path}: lists the frozen {name} {list(shape)}, and does not hold it. Save it again.")
    return replace(tensor, shape=shape)


def _completed(location: str, trained: Table, frozen: Table, model: ModelStates, stage: int, widen: bool) -> Table:
    """Adds buffers, aliases, and the frozen parameters that only `module` has, as under stage 1.

    With `widen`, all take the masters' float32, so that the model has one dtype. An adapter's base keeps its own.
    """
    whole = {name: tensor for name, tensor in model.module.items() if stage < 3 or tensor.shape != (0,)}
    rest = {name: in_float32(tensor) if widen else tensor for name, tensor in {**whole, **frozen}.items()}
    table = {**rest, **trained}
    for alias, owner in model.aliases.items():
        held = next((name for name in (owner, alias) if name in trained), owner if owner in table else alias)
        # Empty parameters all have the address 0, by which DeepSpeed takes them for one.
        if held in table and 0 not in table[held].shape:
            table |= {name: replace(table[held], name=name) for name in (owner, alias) if name not in trained}
    left_out = model.aliases if model.without_frozen else ()  # DeepSpeed drops a tied weight under its first name only.
    if absent := [name for name in model.module if name not in table and name not in left_out]:
        raise InputError(
            f"{location}: holds no values for {summary(absent)}, which were frozen or in no optimizer. {FROZEN_ADVICE}"
        )
    return {name: table[name] for name in (*model.module, *table) if name in table}


def _joined(location: str, parts: Sequence[StoredTensor]) -> RunsStore:
    return RunsStore.of(location, ((part.store, part.start, part.nbytes) for part in parts))
