"""recorded.json: each variant's tensor shapes, and what vLLM made of it."""

import json
from collections import defaultdict

from engine_variants.catalog import HERE

FILE = HERE / "recorded.json"


def read_recording():
    """Each variant has `shapes`, `held` (a digest for each split) and `failed` (vLLM's error for each split)."""
    variants = json.loads(FILE.read_text())["variants"]
    return {name: entry | {"shapes": unfolded(entry["shapes"])} for name, entry in variants.items()}


def write_recording(provenance, variants):
    entries = {name: entry | {"shapes": folded(entry["shapes"])} for name, entry in sorted(variants.items())}
    lines = ",\n".join(f'"{name}":{json.dumps(entry, separators=(",", ":"))}' for name, entry in entries.items())
    FILE.write_text(f'{{"provenance":{json.dumps(provenance, indent=1)},\n"variants":{{\n{lines}\n}}}}\n')


def folded(shapes):
    """A tree of the dotted names, in which equal branches share a key: {"k_proj v_proj": {"weight": [8, 4]}}."""
    if "" in shapes:
        return shapes[""]
    branches, twins = defaultdict(dict), defaultdict(list)
    for name, shape in sorted(shapes.items()):
        head, _, rest = name.partition(".")
        branches[head][rest] = shape
    for head, branch in branches.items():
        twins[json.dumps(folded(branch))].append(head)
    return {" ".join(heads): json.loads(branch) for branch, heads in twins.items()}


def unfolded(tree, path=()):
    if isinstance(tree, list):
        return {".".join(path): tree}
    shapes = {}
    for heads, branch in tree.items():
        for head in heads.split():
            shapes |= unfolded(branch, (*path, head))
    return shapes
