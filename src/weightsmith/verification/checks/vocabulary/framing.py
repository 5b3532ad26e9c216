"""What goes around a text: the BOS and EOS tokens, and the space before it."""

from collections.abc import Iterator

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME, TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME
from weightsmith.checkpoint.tokens import StatedTokens, ids_in
from weightsmith.verification.checks.side.sides import warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown
from weightsmith.verification.verdict import Result


def compare_framing(stored: StoredVocabulary, source: SourceVocabulary, folder: Checkpoint) -> Iterator[Result]:
    stated = StatedTokens(folder)
    yield from _compare_switch(stored, stated, keys.ADD_BOS, stored.add_bos, source.leading)
    yield from _compare_switch(stored, stated, keys.ADD_EOS, stored.add_eos, source.trailing)
    for role, adds, added in (("bos", stored.add_bos, source.leading), ("eos", stored.add_eos, source.trailing)):
        named = source.id_of(stated.special.get(f"{role}_token"))
        if adds and (wanted := added[0] if added else named) is not None:
            yield from _compare_id(stored, role, [wanted], "adds")
        elif named is not None and any(f"{role}_token" in text for text in stored.templates.values()):
            yield from _compare_id(stored, role, [named], "gives its chat template")
        elif role == "bos" and keys.id_key(role) in stored.file.metadata and (known := _bos_ids(named, folder)):
            yield from _compare_id(stored, role, known, "has")
    if (stored.add_bos or stored.add_eos) and not stored.model.frames_text:
        yield warning(
            f"{ENGINE.name} adds no BOS or EOS for this kind of tokenizer, whatever {keys.ADD_BOS} and {keys.ADD_EOS} "
            "say. Put the token in the prompt."
        )
    if source.method is EncodingMethod.SCORED_PAIRS and stored.add_space_prefix not in source.space_prefix:
        does = "puts no space" if stored.add_space_prefix else "puts a space"
        says = stored.says(keys.SPACE_PREFIX, stored.add_space_prefix)
        yield stored.finding(keys.SPACE_PREFIX, f"{says}, where the source {does} before a text")


def _compare_switch(
    stored: StoredVocabulary, stated: StatedTokens, key: str, found: bool, added: list[int] | None
) -> Iterator[Result]:
    """transformers 5 follows tokenizer.json, where earlier versions let the tokenizer's config overrule it."""
    setting = stated.settings.get(name := key.rpartition(".")[2])
    default = key == keys.ADD_BOS  # That of the classes that read a bare vocabulary.
    expected = bool(added) if added is not None else default if setting is None else bool(setting)
    says = stored.says(key, found)
    if added and len(added) > 1:
        yield warning(f"the source adds the tokens {added} to a text, and {key} can add only one.")
    elif found != expected and found is setting:
        yield warning(
            f"{key} {says}, as is {name} in the source's {TOKENIZER_SETTINGS_NAME}; its {TOKENIZER_NAME} differs."
        )
    elif found != expected:
        place = "before" if key == keys.ADD_BOS else "after"
        yield stored.finding(key, f"{says}, where the source puts {'a' if expected else 'no'} token {place} a text")


def _compare_id(stored: StoredVocabulary, role: str, wanted: list[int], use: str) -> Iterator[Result]:
    key, found = keys.id_key(role), stored.id_of(role)
    if found in wanted:
        return
    if wanted[0] >= len(stored.texts):
        yield warning(f"the source's {role}_token has no row, so {ENGINE.name} cannot be given it in {key}.")
        return
    text = "" if found is None else f" ({shown(stored.texts[found])})"
    yield stored.finding(key, f"{stored.says(key, found)}{text}, where the source {use} {stored.token(wanted[0])}")


def _bos_ids(named: int | None, folder: Checkpoint) -> list[int]:
    """Where nothing uses the BOS, any that the source names will do."""
    config = folder.optional_config.values.readable() if folder.optional_config else {}
    settings = (config, StatedTokens(folder).object_in(GENERATION_NAME))
    return [*ids_in(named), *(index for each in settings for index in ids_in(each.get("bos_token_id")))]
