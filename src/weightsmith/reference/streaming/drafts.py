"""The weights of draft layers, which transformers' model does not have. They are compared and never run."""

from collections.abc import Mapping
from dataclasses import replace

from weightsmith.reference.anatomy.pieces import DraftLayers
from weightsmith.reference.model import Block
from weightsmith.reference.settings import MOST_LAYERS, is_index
from weightsmith.reference.streaming.internals import Skeleton, text_section
from weightsmith.reference.streaming.parameters import sources_of
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight


def draft_blocks(skeleton: Skeleton, drafts: DraftLayers, main: Mapping[str, Weight]) -> list[Block]:
    """One for each layer that the config announces."""
    config = text_section(skeleton.module.config)
    count, tables = (
        getattr(config, drafts.count, 1),
        [w for w in main.values() if w.role in (EMBEDDING_ROLE, HEAD_ROLE)],
    )
    if not is_index(count) or not 0 < count <= MOST_LAYERS:
        return []
    vocabulary, width = tables[0].shape
    shapes = {"norm": (width,), "draft": (width, 2 * width), "vocabulary": (vocabulary, width)}
    layer, blocks = _one_layer(skeleton, drafts.like(config, config.num_hidden_layers)), []
    for j, i in enumerate(range(config.num_hidden_layers, config.num_hidden_layers + count)):
        roles = {n: role for n, role in drafts.own.items() if "{i}" in n} if j else {**drafts.first, **drafts.own}
        own = [Weight(name.format(i=i), shapes[role.partition(".")[0]], role=role) for name, role in roles.items()]
        own = [replace(weight, split="rows") if weight.role.startswith("vocabulary") else weight for weight in own]
        own += [replace(weight, name=f"{drafts.layer.format(i=i, j=j)}.{name}") for name, weight in layer.items()]
        reuses = () if drafts.first else tuple(tables)  # Those with no tables of their own share the main model's.
        blocks.append(Block(layer=i, name="draft", own=tuple(own), reuses=reuses, draft=True))
    return blocks


def _one_layer(skeleton: Skeleton, settings: Mapping[str, object]) -> dict[str, Weight]:
    """By their names within the layer."""
    sources = sources_of(skeleton.again(num_hidden_layers=1, **settings), whole=False)
    weights = (part for source in sources.values() for part in source.parts)
    return {weight.name.partition("layers.0.")[2]: weight for weight in weights if "layers.0." in weight.name}
