"""The last stage: gives each rank its piece of each tensor."""

from weightsmith.checkpoint.ranks import SINGLE, Parallelism, Rank
from weightsmith.plan.model import Output
from weightsmith.plan.stages.flow import COPIED, Flow


def place(flow: Flow, split: Parallelism) -> tuple[Output, ...]:
    holders: dict[int | None, tuple[Rank, ...]] = {}  # By stage, so that all outputs share a few tuples.
    outputs = []
    for name, node in flow.tensors.items():
        traits = flow.traits.get(name, COPIED)
        if split == SINGLE:
            outputs.append(Output(name, traits.rule, node, (node,)))
            continue
        placement = traits.placement
        if placement.stage not in holders:
            holders[placement.stage] = tuple(placement.holders(split))
        ranks = holders[placement.stage]
        outputs.append(Output(name, traits.rule, node, tuple([placement.cut(node, r, split) for r in ranks]), ranks))
    return tuple(outputs)
