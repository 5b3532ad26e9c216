"""Likely causes of a checkpoint not fitting its recipe, and remarks on one that does."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.training import FROZEN_ADVICE
from weightsmith.plan.nodes import Node
from weightsmith.plan.problems import Claims
from weightsmith.support.folding import summary

UNGATHERED = (
    "Tensors of length zero come from a ZeRO-3 or FSDP run that saved without gathering its weights; "
    "give the folder with every rank's files instead (DeepSpeed: global_stepN, which zero_to_fp32.py also reads)."
)


def explain_misfit(checkpoint: Checkpoint, claims: Claims, outputs: Collection[str], target: str) -> Iterator[str]:
    yield from (f"Note: {note}" for note in checkpoint.notes)
    if any(0 in found for _, _, found in claims.misshapen):
        yield UNGATHERED
    vocabulary = _vocabulary(checkpoint)
    for name, expected, found in claims.misshapen:
        if expected[:1] == (vocabulary,) and found[1:] == expected[1:] and found[0]:
            yield (
                f"{name} has {found[0]} rows, vocab_size is {vocabulary}, and {_describe(tokenizer_size(checkpoint))}. "
                "Correct vocab_size, or pad or trim by a rule in your own recipe, keeping every row that a token uses."
            )
            break
    converted = sum(name in outputs for name in claims.unclaimed)
    if converted and converted * 2 > len(claims.unclaimed) and len(claims.missing) >= converted / 4:
        yield f"Its names are those of the {target} layout: it seems to be converted already."
    elif claims.missing and checkpoint.training and checkpoint.training.without_frozen:
        yield f"Frozen weights were left out when it was saved. {FROZEN_ADVICE}"
    else:
        yield "Check that the config belongs to these weights. To cover other tensors, give --recipe FILE."


def vocabulary_warnings(checkpoint: Checkpoint) -> Iterator[str]:
    """More rows than tokens is ordinary; fewer leaves tokens with no row."""
    vocabulary = _vocabulary(checkpoint)
    tokens = tokenizer_size(checkpoint)
    if isinstance(vocabulary, int) and tokens and tokens > vocabulary:
        yield (
            f"the embedding has {vocabulary} rows and vocab_size is {vocabulary}, but {_describe(tokens)}: "
            "the last ones have no row"
        )


def integer_warnings(tensors: Mapping[str, Node]) -> Iterator[str]:
    if integers := [name for name, node in tensors.items() if node.dtype[0] in "IU" and name.endswith("weight")]:
        yield f"these weights hold integers, and are moved as they are: {summary(integers)}"


class _AddedToken(msgspec.Struct):
    id: int


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[msgspec.Raw] = {}


class _Tokenizer(msgspec.Struct):
    model: _Model
    added_tokens: list[_AddedToken] = []


def tokenizer_size(checkpoint: Checkpoint) -> int | None:
    """The highest token id plus one, if `tokenizer.json` tells."""
    try:
        tokenizer = msgspec.json.decode(checkpoint.side_files["tokenizer.json"].read(), type=_Tokenizer)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
    vocab = tokenizer.model.vocab
    highest = max(vocab.values(), default=-1) if isinstance(vocab, dict) else len(vocab) - 1
    return 1 + max([highest, *(token.id for token in tokenizer.added_tokens)])


def _vocabulary(checkpoint: Checkpoint) -> object:
    return checkpoint.optional_config and checkpoint.config.values.readable().get("vocab_size")


def _describe(tokens: int | None) -> str:
    return f"the tokenizer has {tokens} ids" if tokens else "there is no readable tokenizer.json"
