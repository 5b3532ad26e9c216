"""tokenizer.jsonl: a token, its score and its type on each line. The best split is the one whose scores sum highest."""

from collections.abc import Iterator

import msgspec

from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import TOKENIZER_SETTINGS_NAME
from weightsmith.conversion.gguf_tokenizer.engine import DEFAULT_PRE, engine
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles
from weightsmith.conversion.gguf_tokenizer.table import ADDED_SCORE, BYTE, CONTROL, NORMAL, UNKNOWN, TokenTable

LINES_NAME = "tokenizer.jsonl"
TYPE_NAMES = {NORMAL: "NORMAL", UNKNOWN: "UNKNOWN", CONTROL: "CONTROL", BYTE: "BYTE"}


class _ScoredLine(msgspec.Struct, array_like=True):
    token: str
    score: float
    type: str = "NORMAL"


def from_scored_lines(files: TokenizerFiles, rows: int) -> TokenTable:
    expected, stated = engine().scored_lines_class, files.settings.get("tokenizer_class")
    if stated != expected and not files.tokenizer:
        raise files.unsupported(TOKENIZER_SETTINGS_NAME, f"expected {expected} for {LINES_NAME}, found {stated}")
    entries = list(_entries(files))
    table = TokenTable(files, LINES_NAME, rows)
    table.fill(entries)
    for index, _, kind, score in entries[:rows]:
        table.scores[index] = score
        if kind == UNKNOWN:
            table.types[index] = kind
    for index in range(len(entries), rows):  # The official converter's form of padding, for this tokenizer alone.
        if index not in files.added:
            table.tokens[index], table.scores[index] = f"[PAD{index - len(entries) + 1}]", ADDED_SCORE
    table.keys = {
        "model": Entry("string", engine().models.scored_lines),
        "pre": Entry("string", DEFAULT_PRE),
        "scores": Entry("f32[]", table.scores),
        "add_space_prefix": Entry("bool", False),
    }
    return table


def _entries(files: TokenizerFiles) -> Iterator[tuple[int, str, int, float]]:
    try:
        lines = msgspec.json.Decoder(_ScoredLine).decode_lines(files.read(LINES_NAME))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise files.damaged(LINES_NAME, str(error)) from None
    types = {name: kind for kind, name in TYPE_NAMES.items()}
    if sum(line.type == TYPE_NAMES[BYTE] for line in lines) != 256:
        raise files.damaged(LINES_NAME, "expected a token of type BYTE for each of the 256 bytes")
    for index, line in enumerate(lines):
        kind = types.get(line.type, NORMAL)
        is_marker = kind == NORMAL and line.token.startswith(engine().scored_lines_marker) and line.token.endswith("|>")
        yield index, line.token, CONTROL if is_marker else kind, line.score
