"""Picks the reader for a checkpoint's tokenizer, and gathers the keys."""

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import TOKENIZER_FILE, TOKENIZER_NAME
from weightsmith.conversion.gguf_tokenizer import byte_pairs, pieces, scored_lines
from weightsmith.conversion.gguf_tokenizer.engine import NO_MODEL, PREFIX
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles
from weightsmith.conversion.gguf_tokenizer.special_ids import special_keys
from weightsmith.conversion.gguf_tokenizer.table import TokenTable
from weightsmith.conversion.gguf_tokenizer.templates import template_keys

_WITHOUT_VOCABULARY = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", ".jinja")


def to_metadata(checkpoint: Checkpoint, rows: int, architecture: str) -> tuple[dict[str, Entry], list[str]]:
    """The keys, for an embedding of so many rows, and warnings of what the engine will do otherwise than the source."""
    files = TokenizerFiles(checkpoint)
    table = _read(files, rows, architecture)
    if table is None:
        keys = {f"{PREFIX}model": Entry("string", NO_MODEL), f"{architecture}.vocab_size": Entry("u32", rows)}
        return keys, ["the source has no tokenizer, so llama.cpp can run the file on token ids but not on text"]
    special = special_keys(files, table, architecture)
    plain = table.keys | {"tokens": Entry("string[]", table.tokens), "token_type": Entry("i32[]", table.types)}
    if (cleans := files.flag("clean_up_tokenization_spaces")) is not None:
        plain["clean_spaces"] = Entry("bool", cleans)
    return {PREFIX + key: entry for key, entry in plain.items()} | special | template_keys(files), files.warnings


def _read(files: TokenizerFiles, rows: int, architecture: str) -> TokenTable | None:
    if files.has(scored_lines.LINES_NAME):
        return scored_lines.from_scored_lines(files, rows)
    if tokenizer := files.tokenizer:
        steps = files.steps(tokenizer.pre_tokenizer)
        if steps and steps[-1].get("type") == "ByteLevel":
            return byte_pairs.from_tokenizer_json(files, tokenizer, rows, architecture)
        return pieces.from_tokenizer_json(files, tokenizer, rows)
    if files.has(pieces.MODEL_NAME):
        return pieces.from_piece_model(files, rows)
    if files.has(byte_pairs.VOCAB_NAME) and files.has(byte_pairs.MERGES_NAME):
        return byte_pairs.from_vocab_and_merges(files, rows)
    for name in files.checkpoint.side_files:
        if TOKENIZER_FILE.fullmatch(name) and not name.endswith(_WITHOUT_VOCABULARY):
            raise files.error(
                name,
                f"expected {TOKENIZER_NAME} or {pieces.MODEL_NAME} beside it, since we cannot read this kind of "
                f"tokenizer. Load it in transformers and save it as {TOKENIZER_NAME}.",
            )
    return None
