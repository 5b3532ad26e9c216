"""The stages of `--dtype`."""

from msgspec.structs import replace

from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.precision import needs_float32
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.plan.ops import cast
from weightsmith.plan.stages.flow import COPIED, Flow, Planning
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_MASKS = ("masked_bias", "causal_mask")  # Their stand-in for minus infinity is beyond float16.


def spare_float32(flow: Flow, planning: Planning) -> Flow:
    """Pins what a recipe would: the scales of quantised weights, and what the model keeps in float32 on purpose."""
    tensors = {name: node for name, node in flow.tensors.items() if not flow.traits.get(name, COPIED).pinned}
    scales = set() if planning.options.dequantize else _codes_and_scales(flow, planning).intersection(tensors)
    kept = []
    if ITEMSIZE[planning.model_dtype] < 4:
        narrow_model = ITEMSIZE[planning.stored_dtype] < 4
        wide = [name for name, node in tensors.items() if node.dtype == "F32" and name not in scales]
        kept = [name for name in wide if narrow_model or needs_float32(name)]
    if kept:
        planning.account.notes.append(f"kept in float32, as the model needs their precision: {summary(kept, 12)}")
    masks = [name for name in tensors if planning.model_dtype == "F16" and name.rpartition(".")[2] in _MASKS]
    if wider := [name for name in masks if tensors[name].dtype in FLOATS and tensors[name].dtype != "F16"]:
        planning.account.notes.append(f"not cast, as float16 cannot hold a mask's values: {summary(wider)}")
    pinned = {name: replace(flow.traits.get(name, COPIED), pinned=True) for name in (*scales, *kept, *masks)}
    return Flow.of(flow.tensors, flow.config, {**flow.traits, **pinned})


def _codes_and_scales(flow: Flow, planning: Planning) -> set[str]:
    from weightsmith.checkpoint.packing.modules import find_packing

    packing = find_packing(planning.checkpoint)
    if packing and (packing.modules or packing.statements[0].key):
        return packing.tensors | {name for name in flow.tensors if "scale" in name.rpartition(".")[2]}
    files = [name for name in planning.checkpoint.side_files if name in QUANTIZATION_NAMES]
    if signs := files + [name for name, node in flow.tensors.items() if node.dtype.startswith("F8")]:
        raise InputError(
            f"{planning.checkpoint.location}: is quantised ({summary(signs, 2)}), but its config does not say how, so "
            "a cast could round its scales. Leave --dtype out, or give a --config with its quantization_config."
        )
    return set()


def cast_all(flow: Flow, planning: Planning) -> Flow:
    dtype, tensors, narrowed = planning.model_dtype, dict(flow.tensors), []
    for name, node in flow.tensors.items():
        if node.dtype in FLOATS and node.dtype != dtype and not flow.traits.get(name, COPIED).pinned:
            tensors[name] = cast(node, dtype)
            if ITEMSIZE[dtype] <= ITEMSIZE[node.dtype]:
                narrowed.append(name)
    if narrowed:
        note = f"the cast to {LONG_NAME[dtype]} is lossy for {len(narrowed)} tensors: {summary(narrowed)}"
        planning.account.notes.append(note)
    return Flow.of(tensors, flow.config and with_dtype(flow.config, dtype), flow.traits)
