"""Builds tokenizer.json from a GGUF file's keys."""

from typing import Any

from weightsmith.conversion.gguf_tokenizer.engine import PREFIX, engine
from weightsmith.conversion.gguf_tokenizer.files import Step
from weightsmith.conversion.gguf_tokenizer.pieces import halves
from weightsmith.conversion.gguf_tokenizer.stored import StoredTokenizer, damaged_key
from weightsmith.conversion.gguf_tokenizer.table import CONTROL, NORMAL, SPACE_MARK, UNKNOWN, USER_DEFINED

_FROM_BYTES: list[Step] = [{"type": "ByteFallback"}, {"type": "Fuse"}]


def tokenizer_json(stored: StoredTokenizer) -> dict[str, Any]:
    models = engine().models
    build = {models.byte_pairs: _byte_pairs, models.pieces: _pieces, models.scored_lines: _best_sum}[stored.model]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": index, "content": token, **flags, "special": kind != USER_DEFINED}
        for index, token, kind in stored.entries
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer"))
    return {"version": "1.0", **empty, "added_tokens": added, "post_processor": _framing(stored), **build(stored)}


def _byte_pairs(stored: StoredTokenizer) -> dict[str, Any]:
    vocab = {token: index for index, token, _ in stored.entries}
    merges = [merge.split(" ") for merge in stored.merges]
    for pair in merges:
        if len(pair) != 2 or not (pair[0] in vocab and pair[1] in vocab and "".join(pair) in vocab):
            raise damaged_key(f"{PREFIX}merges", "two tokens that join into a third", repr(" ".join(pair)))
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [
        {"type": "Split", "pattern": {"Regex": split}, "behavior": "Isolated", "invert": False}
        for split in stored.splitter.splits
    ]
    return {
        "normalizer": {"type": "NFC"} if stored.flag("normalizer.nfc", False) else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "decoder": to_bytes,
        "model": {"type": "BPE", "ignore_merges": stored.splitter.whole_words, "vocab": vocab, "merges": merges},
    }


def _pieces(stored: StoredTokenizer) -> dict[str, Any]:
    ordinary = {token: stored.scores[index] for index, token, kind in stored.entries if kind == NORMAL}
    best_first = sorted(ordinary, key=ordinary.__getitem__, reverse=True)
    normalizers: list[Step] = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}]
    decoders: list[Step] = [{"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "}, *_FROM_BYTES]
    if stored.flag("add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": SPACE_MARK})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "unk_token": stored.tokens[stored.ids["unk"]] if "unk" in stored.ids else None,
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": {token: index for index, token, _ in stored.entries},
            "merges": [pair for token in best_first for pair in halves(token, ordinary)],
        },
    }


def _best_sum(stored: StoredTokenizer) -> dict[str, Any]:
    vocab = [(token, stored.scores[index]) for index, token, _ in stored.entries]
    return {
        "decoder": {"type": "Sequence", "decoders": _FROM_BYTES},
        "model": {"type": "Unigram", "unk_id": stored.ids.get("unk"), "byte_fallback": True, "vocab": vocab},
    }


def _framing(stored: StoredTokenizer) -> Step:
    added = {role: stored.tokens[stored.ids[role]] for role in ("bos", "eos") if stored.adds(role)}

    def around(text: str, type_id: int) -> list[Step]:
        slots = {role: {"SpecialToken": {"id": token, "type_id": type_id}} for role, token in added.items()}
        items = (slots.get("bos"), {"Sequence": {"id": text, "type_id": type_id}}, slots.get("eos"))
        return [item for item in items if item]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {
            token: {"id": token, "ids": [stored.ids[role]], "tokens": [token]} for role, token in added.items()
        },
    }
