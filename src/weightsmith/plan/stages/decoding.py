"""The stage that replaces each quantised module's codes and scales by one plain weight, computed in float32."""

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.quantization import Quantization, read_quantization
from weightsmith.plan.codecs.catalogue import codecs_for
from weightsmith.plan.codecs.following import sibling
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import cast
from weightsmith.plan.outconfig import with_dtype, without_quantization
from weightsmith.plan.problems import Claims
from weightsmith.plan.stages.flow import Flow, Planning, Traits
from weightsmith.support.errors import InputError

_DECODED = Traits("--dequantize")
_CACHE_REASON = "a plain model has no scales for its key-value cache"


def decode(flow: Flow, planning: Planning) -> Flow:
    location, dtype = planning.checkpoint.location, planning.model_dtype
    if flow.config is None or (quantization := read_quantization(flow.config)) is None:
        raise InputError(f"{location}: --dequantize needs a quantization_config; the config has none")
    if len(flow.ranks) > 1:
        raise InputError(f"{location}: holds {len(flow.ranks)} ranks, which its layout never has")
    codecs, problems = codecs_for(quantization), Claims(flow.ranks, {})
    tensors, traits = _without_cache_scales(flow, quantization, planning), dict(flow.traits)
    for name in _weight_names(flow, quantization):
        if codec := next((codec for codec in codecs if codec.holds(name, flow.tensors)), None):
            for suffix in codec.suffixes:
                tensors.pop(sibling(name, suffix), None)
            try:
                if name in tensors:
                    raise ValueError("it is stored both plain and packed; remove one")
                tensors[name], traits[name] = cast(codec.decode(name, flow.tensors), dtype), _DECODED
            except ValueError as error:
                problems.report("cannot be dequantised", f"{name}: {error}")
    for name, node in tensors.items():
        if node.dtype.startswith("F8"):
            problems.report("cannot be dequantised", f"{name}: holds codes or scales that belong to no `weight`")
    if problems.failed:
        raise problems.error(f"{location}: its quantised weights cannot be converted:", ())
    planning.account.notes.append(f"dequantised in float32 and stored as {LONG_NAME[dtype]}")
    return Flow.of(tensors, with_dtype(without_quantization(flow.config), dtype), traits)


def _weight_names(flow: Flow, quantization: Quantization) -> list[str]:
    """Packed experts do not end in `weight`, and are known by their scales."""
    names, fp8 = flow.tensors, quantization.fp8
    weights = (n for n in names if n.endswith(("weight", "weight_packed")) or (fp8 and sibling(n, fp8.scale) in names))
    return list(dict.fromkeys(name.removesuffix("_packed") for name in weights))


def _without_cache_scales(flow: Flow, quantization: Quantization, planning: Planning) -> dict[str, Node]:
    endings = (".k_scale", ".v_scale") if quantization.cache_scales else ()
    if dropped := [name for name in flow.tensors if name.endswith(endings)]:
        planning.account.dropped[_CACHE_REASON] = dropped
    return {name: node for name, node in flow.tensors.items() if not name.endswith(endings)}
