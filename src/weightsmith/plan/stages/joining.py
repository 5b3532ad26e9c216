"""Makes one tensor of the pieces that several ranks hold."""

from msgspec.structs import replace

from weightsmith.checkpoint.ranks import MAX_REDUNDANT_EXPERTS, Parallelism
from weightsmith.plan.expansion import Expansion
from weightsmith.plan.mapping import Mapping, Part, Promised
from weightsmith.plan.nodes import Node
from weightsmith.plan.problems import Claims
from weightsmith.plan.stages.flow import Flow


def join_ranks(
    claims: Claims, mapping: Mapping, part: Part, name: str, split: Parallelism, promised: Promised
) -> Node | None:
    """None once the problem is noted in `claims`."""
    placement = mapping.placement(part)
    nodes = claims.claim(name, part.shape, mapping.where, placement, split, mapping.quantized)
    if nodes is None or len(nodes) == 1:
        return nodes[0] if nodes else None
    whole, promises = placement.joined(nodes, split)
    for meaning, found, expected in promises:
        promised(found, expected, meaning)
    return whole


def expert_placement_of(flow: Flow, expansion: Expansion, split: Parallelism) -> Parallelism:
    """Ranks that each hold fewer experts than the model has can only be expert-parallel."""
    for mapping in expansion.mappings:
        if (axis := mapping.experts) is None:
            continue
        part = mapping.targets[0]
        held = [flow.ranks[rank].get(part.names[0]) for rank in mapping.placement(part).holders(split)[: split.tp]]
        counts = [node.shape[axis] for node in held if node and len(node.shape) == len(part.shape)]
        spare = sum(counts) - part.shape[axis]
        if len(counts) == split.tp and max(counts) < part.shape[axis] and 0 <= spare <= MAX_REDUNDANT_EXPERTS:
            return replace(split, ep=True, redundant_experts=spare)
    return split
