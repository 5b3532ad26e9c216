"""The stages into and out of ggml's block types: `--quantize`, and `--dequantize` for a GGUF file."""

from weightsmith.checkpoint.dtypes import ENCODINGS, FLOATS
from weightsmith.plan.nodes import Source
from weightsmith.plan.ops import cast
from weightsmith.plan.stages.flow import COPIED, Flow, Planning
from weightsmith.support.folding import summary


def encode_blocks(flow: Flow, planning: Planning) -> Flow:
    """Every matrix whose dtype the recipe left free."""
    from weightsmith.plan.codecs.ggml import ENCODERS

    encoding = ENCODINGS[str(planning.options.quantize)]
    tensors, ragged = dict(flow.tensors), []
    for name, node in flow.tensors.items():
        if node.dtype not in FLOATS or len(node.shape) < 2 or flow.traits.get(name, COPIED).pinned:
            continue
        if node.shape[-1] % encoding.elements:
            tensors[name] = cast(node, "F16")
            ragged.append(name)
        else:
            tensors[name] = ENCODERS[encoding.name](node)
    if ragged:
        planning.account.notes.append(
            f"stored as float16, as {encoding.name} needs rows that divide by {encoding.elements}: {summary(ragged)}"
        )
    return Flow.of(tensors, flow.config, flow.traits)


def decode_blocks(flow: Flow, planning: Planning) -> Flow:
    """It comes first, so the tensors are those of the file."""
    from weightsmith.plan.codecs.ggml import decoded

    planning.account.notes.append("dequantised in float32; the precision that quantising lost does not come back")
    tensors = {name: Source(decoded(tensor)) for name, tensor in planning.checkpoint.tensors.items()}
    return Flow.of(tensors, flow.config, flow.traits)
