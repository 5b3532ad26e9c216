"""Runs a draft through the real planner, and compares every value that it would write with the target's."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from weightsmith.authoring.draft.relations import within_rounding
from weightsmith.checkpoint.comparing import unequal
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.conversion.tiling import pieces, tiles
from weightsmith.plan.model import Options, Route
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.ops import BadValueError
from weightsmith.plan.planner import make_plan
from weightsmith.recipe.files import read_file
from weightsmith.recipe.loading import load_recipe
from weightsmith.support.errors import InputError

_PIECE_ELEMENTS = 1 << 19


@dataclass
class DraftCheck:
    exact: int = 0
    rounded: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def check_draft(text: str, source: Checkpoint, target: Checkpoint | None, computed: set[str]) -> DraftCheck:
    """`computed` names the targets that arithmetic made; only those may differ by rounding."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "draft.yaml")
        path.write_text(text, "utf-8")
        try:
            recipe = load_recipe(read_file(path), path)
            plan = make_plan(source, Route.by(recipe), Options())
        except InputError as error:
            return DraftCheck(problems=[f"the draft does not run: {str(error).replace(str(path), 'this recipe')}"])
    outcome = DraftCheck()
    if target is None:
        return outcome
    for output in plan.outputs:
        try:
            wrong, inexact = _compare(output.whole, target.tensors[output.name], output.name in computed)
        except BadValueError as error:
            wrong, inexact = str(error), False
        if wrong:
            outcome.problems.append(f"{output.name} is not reproduced by its rule: {wrong}")
        elif inexact:
            outcome.rounded.append(output.name)
        else:
            outcome.exact += 1
    return outcome


def _compare(node: Node, tensor: StoredTensor, computed: bool) -> tuple[str, bool]:
    """What is wrong, if anything, and whether rounding differs."""
    if (node.dtype, node.shape) != (tensor.dtype, tensor.shape):
        return f"it gives {LONG_NAME[node.dtype]} {list(node.shape)}", False
    wrong, inexact = 0, False
    for start, extent in (tiles if node.transposes else pieces)(node.shape, _PIECE_ELEMENTS):
        found, expected = node.values(start, extent), Source(tensor).values(start, extent)
        differing = int(np.count_nonzero(unequal(found, expected)))
        if differing and computed and within_rounding(found.astype(float), expected.astype(float)):
            inexact = True
        else:
            wrong += differing
    return (f"{wrong:,} values differ" if wrong else ""), inexact
