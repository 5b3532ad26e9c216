"""Families against layouts, as `recipe list` prints them and docs/families.md holds them."""

from collections import Counter
from collections.abc import Sequence

from weightsmith.checkpoint.layout_names import HF
from weightsmith.recipe.library import RecipeEntry

_LEGEND = (
    "A recipe is named FAMILY-LAYOUT. `yes`: it writes the parameters that the engine itself held. "
    "`pp`: also in pipeline stages.\n`unchecked`: it follows the engine's source. "
    "`refused`: the engine cannot load the model from this layout."
)


def family_table(entries: Sequence[RecipeEntry]) -> str:
    """A Markdown table whose columns line up, so that it reads as well in a terminal."""
    counts = Counter(entry.layout for entry in entries)
    layouts = sorted(counts, key=lambda name: (-counts[name], name))
    rows = [["family", "architecture", *(f"{HF} <-> {layout}" for layout in layouts), "checked against"]]
    for family in sorted({entry.family for entry in entries}):
        own = {entry.layout: entry for entry in entries if entry.family == family}
        held = [own[layout] for layout in layouts if layout in own]
        cells = [_cell(own[layout]) if layout in own else "" for layout in layouts]
        versions = dict.fromkeys(entry.checked for entry in held if entry.confirmed)
        distinct = [text for text in versions if not any(text != other and text in other for other in versions)]
        rows.append([family, ", ".join(held[0].architectures), *cells, "; ".join(distinct)])
    widths = [*(max(map(len, column)) for column in list(zip(*rows, strict=True))[:-1]), 0]
    rows.insert(1, ["-" * max(width, 3) for width in widths])
    return "\n".join([*(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows), "", _LEGEND])


def _cell(entry: RecipeEntry) -> str:
    if entry.refused:
        return "refused"
    return ("yes" if entry.confirmed else "unchecked") + (", pp" if entry.pipelined else "")
