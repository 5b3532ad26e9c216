"""The stage of `--quantize affine4` and `affine8`."""

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.plan.nodes import Node
from weightsmith.plan.outconfig import with_affine_quantization
from weightsmith.plan.stages.flow import COPIED, Flow, Planning
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

AFFINE_BITS = {"affine4": 4, "affine8": 8}


def encode_affine(flow: Flow, planning: Planning) -> Flow:
    """Every weight that its rule marks as `affine`, if its rows are whole groups."""
    from weightsmith.plan.codecs.affine import GROUP, encoded

    usual = AFFINE_BITS[str(planning.options.quantize)]
    settings: dict[str, object] = {"group_size": GROUP, "bits": usual, "mode": "affine"}
    tensors: dict[str, Node] = {}
    traits, ragged = dict(flow.traits), []
    for name, node in flow.tensors.items():
        own, module = flow.traits.get(name, COPIED), name.removesuffix(".weight")
        marked = own.affine and node.dtype in FLOATS
        if marked and node.shape[-1] % GROUP == 0:
            if own.affine is not True:
                settings[module] = {"group_size": GROUP, "bits": own.affine}
            for ending, part in encoded(node, usual if own.affine is True else own.affine).items():
                tensors[f"{module}.{ending}"], traits[f"{module}.{ending}"] = part, own
            continue
        tensors[name] = node
        if marked:
            ragged.append(name)
    if len(tensors) == len(flow.tensors):
        why = f"no weight has rows that divide by {GROUP}" if ragged else "the recipe marks no weight as `affine`"
        raise InputError(f"{planning.checkpoint.location}: cannot be quantised, as {why}. Leave --quantize out.")
    if ragged:
        planning.account.notes.append(f"left plain, as their rows do not divide by {GROUP}: {summary(ragged)}")
    return Flow.of(tensors, flow.config and with_affine_quantization(flow.config, settings), traits)
