"""Makes a Plan from a checkpoint's headers: picks the stages that a route needs, and passes the tensors through."""

from functools import partial

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.precision import block_types, commonest_dtype
from weightsmith.checkpoint.prefixes import align_names
from weightsmith.checkpoint.quantization_signs import stray_scheme
from weightsmith.plan.advice import integer_warnings, vocabulary_warnings
from weightsmith.plan.codecs.limits import require_movable
from weightsmith.plan.computed import node_of
from weightsmith.plan.feasibility import check_growth, check_whole_blocks
from weightsmith.plan.model import Account, Options, Plan, Route
from weightsmith.plan.outconfig import without_named_weights
from weightsmith.plan.problems import MisfitError
from weightsmith.plan.stages.backwards import undo_recipe
from weightsmith.plan.stages.blocks import decode_blocks, encode_blocks
from weightsmith.plan.stages.casting import cast_all, spare_float32
from weightsmith.plan.stages.encoding import AFFINE_BITS, encode_affine
from weightsmith.plan.stages.exporting import leave_trainer_state
from weightsmith.plan.stages.flow import Flow, Planning, Stage
from weightsmith.plan.stages.forwards import apply_recipe
from weightsmith.plan.stages.placing import place


def make_plan(checkpoint: Checkpoint, route: Route, options: Options) -> Plan:
    """Raises one InputError with every problem that the first stage to have any has found."""
    try:
        return _plan(checkpoint, route, options)
    except MisfitError as misfit:
        may_align = misfit.leg is route.legs[0] and not route.legs[0].joins_ranks
        aligned = align_names(checkpoint, misfit.wanted) if may_align else checkpoint
        if aligned is checkpoint:
            raise
    return _plan(aligned, route, options)


def stages_for(route: Route, options: Options, in_blocks: bool = False) -> list[Stage]:
    """Unneeded stages are left out, so that plain moves stay byte ranges and codes that only move are not decoded."""
    stages: list[Stage] = [partial(undo_recipe if leg.backwards else apply_recipe, leg) for leg in route.legs]
    if not route.legs:
        stages.append(leave_trainer_state)
    if in_blocks:
        stages.insert(0, decode_blocks)
    elif options.dequantize:  # Only its recipe can part the fused scales of a layout with ranks.
        from weightsmith.plan.stages.decoding import decode  # The decoders add nothing to a plain conversion's start.

        stages.insert(1 if route.legs and route.legs[0].joins_ranks else 0, decode)
    if options.dtype and all(leg.start == leg.end for leg in route.legs):
        stages.append(spare_float32)
    if options.dtype:
        stages.append(cast_all)
    if options.quantize:
        stages.append(encode_affine if options.quantize in AFFINE_BITS else encode_blocks)
    return stages


def _plan(checkpoint: Checkpoint, route: Route, options: Options) -> Plan:
    stored_dtype = commonest_dtype(checkpoint.tensors)
    account = Account(notes=list(checkpoint.notes), warnings=[*checkpoint.warnings, *vocabulary_warnings(checkpoint)])
    planning = Planning(checkpoint, route, options, stored_dtype, account)
    config = checkpoint.optional_config
    if config and route.legs:
        config.values.require_sound()
    if route.legs and not options.dequantize:
        require_movable(checkpoint, route)
        if stray := stray_scheme(checkpoint):
            account.warnings.append(f"{stray}, but no weight is quantised; remove it")
    if config and (stated := config.values.get("dtype")) not in (None, "auto", LONG_NAME[stored_dtype]):
        account.notes.append(
            f"the config says {stated}, but the weights are {LONG_NAME[stored_dtype]}; the headers decide"
            + ("" if options.dtype else ". Loaders go by the config: --dtype makes the two agree")
        )
    if config and "rope_parameters" in config.values.readable():
        account.warnings.append(
            "the config has both rope_scaling and rope_parameters, and loaders read the first alone"
        )
    ranks = {
        rank: {name: node_of(t, options.dtype) for name, t in table.items()} for rank, table in checkpoint.ranks.items()
    }
    flow = Flow(ranks, config and without_named_weights(config))
    for stage in stages_for(route, options, in_blocks=options.dequantize and bool(block_types(checkpoint.tensors))):
        flow = stage(flow, planning)
    account.warnings += () if options.quantize else integer_warnings(flow.tensors)
    outputs = place(flow, options.parallelism)
    check_whole_blocks(outputs)
    check_growth(checkpoint, outputs)
    return Plan(route, options, len(checkpoint.tensors), outputs, flow.config, planning.model_dtype, account)
