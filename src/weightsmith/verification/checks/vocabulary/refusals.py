"""What makes the engine refuse a file's tokenizer, or crash on it."""

from collections.abc import Iterator

from gguf import TokenType

from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown
from weightsmith.verification.verdict import Result

BYTE_TEXTS = tuple(f"<0x{byte:02X}>" for byte in range(256))

_EMBEDDING = "token_embd.weight"


def refusals(stored: StoredVocabulary) -> list[Result]:
    """Each stage reads what the one before it found sound."""
    for stage in (_wrong_types, _missing_keys, _wrong_lengths, _wrong_contents):
        if found := list(stage(stored)):
            return [
                stored.finding(key, f"{flaw}: {ENGINE.name} cannot use the file", Mistake.UNLOADABLE)
                for key, flaw in found
            ]
    return []


def _wrong_types(stored: StoredVocabulary) -> Iterator[tuple[str, str]]:
    for key, taken in keys.TYPES_TAKEN.items():
        if (entry := stored.file.metadata.get(key)) and entry.type not in taken:
            yield key, f"has the type {entry.type}, not {taken[0]}"


def _missing_keys(stored: StoredVocabulary) -> Iterator[tuple[str, str]]:
    needed = [keys.MODEL]
    if stored.get(keys.MODEL) in ENGINE.models:
        needed += [keys.TOKENS, keys.MERGES] if stored.splitting else [keys.TOKENS]
    yield from ((key, "is missing") for key in needed if key not in stored.file.metadata)


def _wrong_lengths(stored: StoredVocabulary) -> Iterator[tuple[str, str]]:
    embedding = stored.file.tensors.get(_EMBEDDING)
    rows = embedding.shape[0] if embedding is not None and embedding.shape else None
    if stored.get(keys.MODEL) in ENGINE.no_tokenizer:
        key = f"{stored.get('general.architecture')}.vocab_size"
        if rows is not None and stored.get(key) != rows:
            yield key, f"is {stored.get(key, 'missing')}, with no tokenizer to count the {rows} rows of {_EMBEDDING}"
    elif keys.TOKENS in stored.file.metadata:
        count = len(stored.texts)
        if rows not in (None, count):
            yield keys.TOKENS, f"has {count} tokens, where {_EMBEDDING} has {rows} rows"
        for key in (keys.TYPES, keys.SCORES):
            if (entry := stored.file.metadata.get(key)) and len(entry.value) < count:
                yield key, f"has {len(entry.value)} entries for {count} tokens"


def _wrong_contents(stored: StoredVocabulary) -> Iterator[tuple[str, str]]:
    if stored.get(keys.MODEL) not in ENGINE.models:
        return
    if len(stored.ids) < len(stored.texts):
        index, text = next((i, text) for i, text in enumerate(stored.texts) if stored.ids[text] != i)
        yield keys.TOKENS, f"has {shown(text)} at both {index} and {stored.ids[text]}"
    as_bytes = {text for text, kind in zip(stored.texts, stored.types, strict=True) if kind == TokenType.BYTE}
    if short := sorted(text for text in as_bytes if len(text.encode(errors="replace")) < len("<0x")):
        yield keys.TYPES, f"calls {shown(short[0])} a byte"
    if stored.model.method is EncodingMethod.BEST_PATH and (lost := [t for t in BYTE_TEXTS if t not in as_bytes]):
        yield keys.TYPES, f"has no byte token {lost[0]}"
    if stored.add_bos and stored.id_of("bos") is None:
        yield keys.id_key("bos"), "names no token, though one is to start every text"
    if stored.strips_after_special and (lost := [t for t in ENGINE.stripping.needs if t not in stored.ids]):
        yield keys.NAME, f"is {shown(stored.get(keys.NAME))}, a name that calls for a token {shown(lost[0])}"
