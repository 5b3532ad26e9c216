"""A plan in words, with repeated layers folded."""

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.plan.model import Output, Plan
from weightsmith.support.folding import fold
from weightsmith.support.text import as_lines


def describe_plan(plan: Plan) -> str:
    lines = []
    for text, count in fold(_describe(output, plan.options.parallelism) for output in plan.outputs):
        head, *origin = text.split("\n")
        lines += [head + (f"  x{count}" if count > 1 else ""), *origin]
    return "\n".join(lines)


def _describe(output: Output, split: Parallelism) -> str:
    stage = f"  stage {output.ranks[0].stage}" if len(output.ranks) < split.tp * split.pp else ""
    node = output.nodes[0]
    origin = [f"    {line}" for line in output.origin() if line != output.name]
    return as_lines([f"{output.name}  {LONG_NAME[node.dtype]} {list(node.shape)}{stage}", *origin])
