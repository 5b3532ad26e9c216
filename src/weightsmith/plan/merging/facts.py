"""What a merge must know of its base besides the tensors, and how much of that the files alone can tell."""

import re
from collections.abc import Collection, Mapping

from msgspec import Struct

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.plan.merging.holdings import Nodes

TIE_KEY = "tie_word_embeddings"
_HEAD = "lm_head.weight"
_NOT_BY_TOKEN = re.compile(r"\.\d+\.|posit|wpe")


class ModelFacts(Struct, frozen=True):
    ties: Mapping[str, str]
    """The tensor that each shares, by stored name. Those that share need not be in the files."""
    turned: Collection[str] | None = None
    """The parameters that are [in, out], by the name in memory and the stored one. None if unknown."""
    sure_of_ties: bool = True


def vocabulary_tensors(tensors: Nodes, config: Config) -> list[str]:
    """Those with a row for each token."""
    size = config.values.readable().get("vocab_size")
    return [name for name, node in tensors.items() if node.shape[:1] == (size,) and not _NOT_BY_TOKEN.search(name)]


def facts_from_files(tensors: Nodes, config: Config, named: Collection[str]) -> ModelFacts:
    """`named` are the adapter's modules. The head's name is certain only if it or the files have it."""
    stated = config.values.readable().get(TIE_KEY)
    if stated is False and TEXT_CONFIG not in config.raw:
        return ModelFacts({})
    embeddings = [
        name for name in vocabulary_tensors(tensors, config) if name != _HEAD and len(tensors[name].shape) > 1
    ]
    if len(embeddings) != 1 or stated is False or (stated is None and _HEAD in tensors):
        return ModelFacts({}, sure_of_ties=False)
    has_head = _HEAD in tensors or _HEAD.removesuffix(".weight") in named
    is_simple = TEXT_CONFIG not in config.raw and not config.raw.get("is_encoder_decoder")
    return ModelFacts({_HEAD: embeddings[0]}, sure_of_ties=has_head and is_simple)


def turned_blocks(tensors: Nodes) -> Mapping[str, bool]:
    """Whether a block's matrices are [in, out], where one that is not square has a bias to show it."""
    return {
        name.rsplit(".", 2)[0]: bias.shape == weight.shape[1:]
        for name, bias in tensors.items()
        if name.endswith(".bias")
        and (weight := tensors.get(name.removesuffix("bias") + "weight"))
        and len(set(weight.shape)) == len(weight.shape) == 2
    }


def with_tied(tensors: Nodes, facts: ModelFacts) -> Nodes:
    """With each tied tensor that the files leave out."""
    whole = dict(tensors)
    for name, shared in facts.ties.items():
        if name in tensors:
            whole.setdefault(shared, tensors[name])
    return {name: whole[shared] for name, shared in facts.ties.items() if shared in whole} | whole
