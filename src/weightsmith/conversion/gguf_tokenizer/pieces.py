"""SentencePiece's BPE, which merges the neighbours whose joined text has the highest score."""

import json
import re
from collections.abc import Container, Iterator

from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import TOKENIZER_NAME
from weightsmith.conversion.gguf_tokenizer.byte_pairs import plain_pairs
from weightsmith.conversion.gguf_tokenizer.engine import DEFAULT_PRE, engine
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles, TokenizerJson
from weightsmith.conversion.gguf_tokenizer.piece_model import ParsedPieces, parse_piece_model
from weightsmith.conversion.gguf_tokenizer.table import BYTE, NORMAL, SPACE_MARK, USER_DEFINED, TokenTable

MODEL_NAME = "tokenizer.model"
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def from_piece_model(files: TokenizerFiles, rows: int) -> TokenTable:
    model = _read_model(files)
    if model.algorithm != "BPE":
        raise files.unsupported(MODEL_NAME, f"expected a BPE model, found a {model.algorithm} one")
    if model.maps_characters:
        raise files.unsupported(MODEL_NAME, "it normalises characters, which GGUF cannot state for such a model")
    if model.joins_spaces:
        files.warnings.append(f"{MODEL_NAME} joins runs of spaces, and llama.cpp does not: such text gets other ids")
    table = TokenTable(files, MODEL_NAME, rows)
    table.fill(
        (index, token.replace(SPACE_MARK, " ") if kind == USER_DEFINED else token, kind, score)
        for index, (token, kind, score) in enumerate(model.pieces)
    )
    scheme = "first" if files.flag("legacy") is False else "always"
    return _finished(files, table, scheme if model.adds_space else "never")


def from_tokenizer_json(files: TokenizerFiles, tokenizer: TokenizerJson, rows: int) -> TokenTable:
    """transformers reads tokenizer.json, so tokenizer.model gives the scores only where it has the same tokens."""
    vocab, merges = plain_pairs(files, tokenizer.model)
    scheme = _space_scheme(files, tokenizer)
    pieces = _read_model(files).pieces if files.has(MODEL_NAME) else []
    table = TokenTable(files, TOKENIZER_NAME, rows)
    own = {token: index for index, (token, _, _) in enumerate(pieces) if index not in files.added}
    if own == {token: index for token, index in vocab.items() if index not in files.added}:
        table.fill(
            (index, token, NORMAL if kind == USER_DEFINED else kind, score)
            for index, (token, kind, score) in enumerate(pieces)
        )
    else:
        if pieces:
            files.warnings.append(f"{MODEL_NAME} has other tokens than {TOKENIZER_NAME}, and is not used")
        table.fill(_scored_by_merges(vocab, merges))
        _warn_of_further_merges(files, table, merges)
    return _finished(files, table, scheme)


def halves(token: str, known: Container[str]) -> list[tuple[str, str]]:
    """Every way to join it from two tokens."""
    cuts = range(1, len(token))
    return [(token[:cut], token[cut:]) for cut in cuts if token[:cut] in known and token[cut:] in known]


def _read_model(files: TokenizerFiles) -> ParsedPieces:
    try:
        return parse_piece_model(files.read(MODEL_NAME))
    except ValueError as error:
        raise files.damaged(MODEL_NAME, str(error)) from None


def _scored_by_merges(vocab: dict[str, int], merges: list[str]) -> Iterator[tuple[int, str, int, float]]:
    """The earlier a token's first merge, the higher its score."""
    ranks: dict[str, int] = {}
    for merge in merges:
        ranks.setdefault(merge.replace(" ", ""), len(ranks))
    for token, index in vocab.items():
        yield index, token, BYTE if _BYTE_TOKEN.fullmatch(token) else NORMAL, float(-ranks.get(token, len(ranks)))


def _warn_of_further_merges(files: TokenizerFiles, table: TokenTable, merges: list[str]) -> None:
    """Scores allow every way to join a token. A file made from a SentencePiece model lists them all; others may not."""
    ordinary = {token for token, kind in zip(table.tokens, table.types, strict=True) if kind == NORMAL}
    listed = set(merges)
    unlisted = [pair for token in ordinary for pair in halves(token, ordinary) if " ".join(pair) not in listed]
    if unlisted:
        files.warnings.append(
            f"llama.cpp merges any two neighbours that make a token, and {TOKENIZER_NAME} leaves out {len(unlisted)} "
            f"such merges, as of {min(unlisted)}: some words may get other ids there"
        )


def _space_scheme(files: TokenizerFiles, tokenizer: TokenizerJson) -> str:
    """Where a space is put before the text: `never`, at the `first` place, or `always` after added tokens too."""
    scheme, marks_spaces = "never", False
    for step in files.steps(tokenizer.normalizer) + files.steps(tokenizer.pre_tokenizer):
        match step:
            case {"type": "Prepend", "prepend": "▁"}:
                scheme = "always"
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                marks_spaces = True
            case {"type": "Metaspace", "replacement": "▁", "split": False}:
                scheme, marks_spaces = step.get("prepend_scheme", "always"), True
            case {"type": "Split", "pattern": {"String": " "}} if marks_spaces:
                pass  # No space is left to split at.
            case _:
                found = json.dumps(step, ensure_ascii=False)[:200]
                raise files.unsupported(TOKENIZER_NAME, "it has a step that GGUF cannot state", f"  {found}")
    if not marks_spaces:
        raise files.unsupported(TOKENIZER_NAME, f"it neither works on bytes nor writes spaces as {SPACE_MARK}")
    if tokenizer.model.ignore_merges:
        raise files.unsupported(TOKENIZER_NAME, "it has ignore_merges, which GGUF can state only for byte-level BPE")
    return scheme


def _finished(files: TokenizerFiles, table: TokenTable, scheme: str) -> TokenTable:
    table.keys = {
        "model": Entry("string", engine().models.pieces),
        "pre": Entry("string", DEFAULT_PRE),
        "scores": Entry("f32[]", table.scores),
    }
    if scheme == "never" or files.flag("add_prefix_space") is False:
        table.keys["add_space_prefix"] = Entry("bool", False)
    elif scheme == "first":
        files.warnings.append(
            "the tokenizer puts a space before the text only, and llama.cpp after every special token too"
        )
    if table.types.count(BYTE) < 256:
        files.warnings.append("the tokenizer lacks tokens for bytes, so llama.cpp fails on a character that it lacks")
    return table
