"""Every value of tokenizer.ggml.pre that we know, against the splits that we take it for."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gguf
from comparing import same_ids
from programs import LlamaCpp
from texts import TEXTS, WITH_MARKS
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from weightsmith.conversion.gguf_tokenizer.engine import Splitter
from weightsmith.conversion.gguf_tokenizer.engine import engine as compiled_rules

_TO_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
_BEYOND_MERGES = "zebra"


def checks(engine: LlamaCpp, scratch: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    for splitter in compiled_rules().splitters:
        yield f"pre {splitter.names[0]}", partial(_check, engine, splitter, scratch / "vocabulary.gguf")


def _check(engine: LlamaCpp, splitter: Splitter, file: Path) -> str:
    vocab, merges = _merges_across_splits()
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=splitter.whole_words))
    splits = [pre_tokenizers.Split(Regex(split), "isolated") for split in splitter.splits]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, _TO_BYTES])
    texts = [text for text in (*TEXTS, _BEYOND_MERGES) if not (splitter.cuts_at_marks and text == WITH_MARKS)]
    expected = [[0] * splitter.adds_bos + tokenizer.encode(text).ids for text in texts]
    for name in splitter.names:
        _write_vocabulary(file, name, vocab, merges)
        result = same_ids([f"{name}: {text}" for text in texts], engine.encode(file, texts), expected)
    return f"{result}, names: {len(splitter.names)}"


def _merges_across_splits() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Trained on unsplit text until each is one token, so a split in another place shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = _TO_BYTES
    tokenizer.train_from_iterator(
        TEXTS, trainers.BpeTrainer(initial_alphabet=_TO_BYTES.alphabet(), show_progress=False)
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"] | {_BEYOND_MERGES: len(model["vocab"])}, list(map(tuple, model["merges"]))


def _write_vocabulary(file: Path, pre: str, vocab: dict[str, int], merges: list[tuple[str, str]]) -> None:
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(sorted(vocab, key=vocab.__getitem__))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
