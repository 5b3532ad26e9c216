"""Byte-level BPE: the tokens, the merges, and the name under which the engine knows its way of splitting text."""

import json

from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME
from weightsmith.conversion.gguf_tokenizer.engine import engine
from weightsmith.conversion.gguf_tokenizer.files import ModelSection, Step, TokenizerFiles, TokenizerJson
from weightsmith.conversion.gguf_tokenizer.table import NORMAL, TokenTable
from weightsmith.support.text import listing

VOCAB_NAME = "vocab.json"
MERGES_NAME = "merges.txt"


def from_tokenizer_json(files: TokenizerFiles, tokenizer: TokenizerJson, rows: int, architecture: str) -> TokenTable:
    vocab, merges = plain_pairs(files, tokenizer.model)
    normalizers = [step.get("type") for step in files.steps(tokenizer.normalizer)]
    if others := [str(kind) for kind in normalizers if kind != "NFC"]:
        raise files.unsupported(TOKENIZER_NAME, f"it normalises text by {listing(others)}, which GGUF cannot state")
    table = _table(files, TOKENIZER_NAME, vocab, merges, rows, nfc=bool(normalizers))
    splits = _splits(files, files.steps(tokenizer.pre_tokenizer))
    table.keys["pre"] = Entry("string", _pre(files, table, splits, tokenizer.model.ignore_merges, architecture))
    return table


def from_vocab_and_merges(files: TokenizerFiles, rows: int) -> TokenTable:
    stated = files.settings.get("tokenizer_class")
    rules = engine().classes.get(str(stated).removesuffix("Fast"))
    if rules is None or files.flag("add_prefix_space"):
        raise files.error(
            TOKENIZER_SETTINGS_NAME,
            f"with no {TOKENIZER_NAME}, expected a tokenizer_class of {' or '.join(engine().classes)} without "
            f"add_prefix_space, found {stated}. Load it in transformers and save it, which writes that file.",
        )
    lines = files.text(MERGES_NAME).splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    table = _table(files, VOCAB_NAME, files.decoded(VOCAB_NAME, dict[str, int]), merges, rows, nfc=rules.nfc)
    table.keys["pre"] = Entry("string", rules.pre)
    return table


def plain_pairs(files: TokenizerFiles, model: ModelSection) -> tuple[dict[str, int], list[str]]:
    """The vocabulary and the merges, as `left right`, of a BPE model without the options that the engine lacks."""
    if model.type not in (None, "BPE") or model.merges is None or not isinstance(model.vocab, dict):
        raise files.unsupported(TOKENIZER_NAME, f"expected a BPE model, found {model.type or 'one with no merges'}")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if getattr(model, option):
            raise files.unsupported(TOKENIZER_NAME, f"it sets model.{option}, which GGUF cannot state")
    merges = model.merges
    for place, merge in enumerate(merges):  # In place, since two copies of a large tokenizer's take 50 MB more.
        merges[place] = merge if isinstance(merge, str) else " ".join(merge)
    return model.vocab, [merge for merge in merges if isinstance(merge, str)]


def _table(
    files: TokenizerFiles, name: str, vocab: dict[str, int], merges: list[str], rows: int, *, nfc: bool
) -> TokenTable:
    for merge in merges:
        if merge.count(" ") != 1 or merge.replace(" ", "") not in vocab:
            raise files.damaged(name, f"expected each merge to join two parts into a token, found {merge!r}")
    table = TokenTable(files, name, rows)
    table.fill((index, token, NORMAL, 0.0) for token, index in vocab.items())
    table.keys = {"model": Entry("string", engine().models.byte_pairs), "merges": Entry("string[]", merges)}
    if files.flag("add_prefix_space") is False:
        table.keys["add_space_prefix"] = Entry("bool", False)
    if nfc:
        table.keys["normalizer.nfc"] = Entry("bool", True)
        files.warnings.append(
            "the tokenizer composes accents (NFC). The file says so, but llama.cpp b9222 does not do it: "
            "decomposed text gets other ids there"
        )
    return table


def _splits(files: TokenizerFiles, steps: list[Step]) -> tuple[str, ...]:
    """The pre-tokenizer as a list of expressions, each of which cuts its matches out as words."""
    *cutting, last = steps
    splits = []
    for step in cutting:
        split = _expression(step)
        if split is None:
            found = json.dumps(step, ensure_ascii=False)
            raise files.unsupported(TOKENIZER_NAME, "its pre_tokenizer has a step that GGUF cannot name", f"  {found}")
        for other, usual in engine().spellings.items():
            split = split.replace(other, usual)
        splits.append(split)
    if last.get("add_prefix_space", True):
        raise files.unsupported(TOKENIZER_NAME, "its ByteLevel step has add_prefix_space, which GGUF cannot state")
    return (*splits, engine().byte_level_split) if last.get("use_regex", True) else tuple(splits)


def _expression(step: Step) -> str | None:
    match step:
        case {"type": "Digits", "individual_digits": singly}:
            return r"\p{N}" if singly else r"\p{N}+"
        case {"type": "Split", "pattern": {"Regex": str(split)}, "behavior": "Isolated"}:
            return split
        # Keeping only the matches is the same as cutting them out where they cover any text, as those that end so do.
        case {"type": "Split", "pattern": {"Regex": str(split)}, "behavior": "Removed", "invert": True}:
            return split if split.endswith(r"|\s+") and r"[^\s\p{L}\p{N}]" in split else None
    return None


def _pre(
    files: TokenizerFiles, table: TokenTable, splits: tuple[str, ...], whole_words: bool, architecture: str
) -> str:
    fitting = [splitter for splitter in engine().splitters if splitter.splits == splits]
    if not fitting:
        found = [f"  {split}" for split in splits] or ["  (none)"]
        raise files.unsupported(TOKENIZER_NAME, "its splits are those of no tokenizer.ggml.pre that we know", *found)
    if fitting[0].cuts_at_marks:
        files.warnings.append(
            f"llama.cpp's `{fitting[0].names[0]}` cuts words at combining marks, and the tokenizer does not: "
            "text in Hindi, Thai and such scripts can get other ids there"
        )
    exact = [splitter.names[0] for splitter in fitting if splitter.whole_words == whole_words]
    custom = engine().customs(architecture).pre
    name = custom if custom and engine().splitter(custom) in fitting else (exact or fitting[0].names)[0]
    if any(name in splitter.names and splitter.whole_words == whole_words for splitter in fitting):
        return name
    affected = _beyond_merges(table)
    if affected and exact:
        return exact[0]
    if affected:
        files.warnings.append(
            f"the tokenizer has ignore_merges {json.dumps(whole_words)}, and llama.cpp's `{name}` has the opposite. "
            f"Words that are one of these tokens get other ids there: {listing(list(map(repr, affected)), 4)}"
        )
    return name


def _beyond_merges(table: TokenTable) -> list[str]:
    """The tokens that their own text does not merge into. For all others, ignore_merges makes no difference."""
    from tokenizers.models import BPE

    pairs = [(left, right) for left, _, right in (merge.partition(" ") for merge in table.keys["merges"].value)]
    ids = table.ids
    model = BPE(ids, [pair for pair in pairs if pair[0] in ids and pair[1] in ids and "".join(pair) in ids])
    ordinary = (token for token, kind in zip(table.tokens, table.types, strict=True) if kind == NORMAL)
    return [token for token in ordinary if len(model.tokenize(token)) != 1]
