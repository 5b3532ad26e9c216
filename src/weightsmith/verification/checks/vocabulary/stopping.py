"""The tokens at which the engine stops, against those at which the source does."""

from collections.abc import Iterator

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.side_files import GENERATION_NAME
from weightsmith.checkpoint.tokens import StatedTokens, ids_in
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.sides import warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown
from weightsmith.verification.verdict import Result


def compare_stopping(stored: StoredVocabulary, source: SourceVocabulary, stated: StatedTokens) -> Iterator[Result]:
    """Generation reads the config only if the generation config names no stop token."""
    rows, by_file = set(range(len(stored.texts))), stated.stop_ids
    named = {role: ids_in(source.id_of(stated.special.get(f"{role}_token"))) for role in keys.TURN_ENDS}
    needed = rows & {*(by_file[GENERATION_NAME] or by_file[CONFIG_NAME]), *named["eos"]}
    allowed = rows & {*needed, *by_file[CONFIG_NAME], *named["eot"], *named["eom"]}
    yield from _extra_stops(stored, needed, allowed)
    yield from _missing_stops(stored, needed)
    if idle := (rows & {*by_file[CONFIG_NAME]}) - needed - stored.stops:
        yield warning(
            f"{ENGINE.name} does not stop at {_tokens(stored, idle)}, which only the source's {CONFIG_NAME} lists."
        )
    if ordinary := stored.stops_by_text - allowed - source.types.keys():
        yield warning(f"{ENGINE.name} stops at {_tokens(stored, ordinary)} for its text; to the source it is ordinary.")


def _extra_stops(stored: StoredVocabulary, needed: set[int], allowed: set[int]) -> Iterator[Result]:
    for role, index in stored.stops_by_role.items():
        if index in allowed or (role != "eos" and index in stored.stops_by_text):
            continue
        key, text = keys.id_key(role), stored.texts[index]
        found = f"{stored.says(key, index)} ({shown(text)})"
        customary = role != "eos" and text in ENGINE.customary_stops
        if customary or (role == "eos" and not allowed):
            yield warning(f"{key} {found}, so {ENGINE.name} stops there, and the source does not.")
        else:
            expected = f"stops at {_tokens(stored, needed)}" if needed else "has no stop token"
            yield stored.finding(key, f"{found}, where the source {expected}", Mistake.STOP_TOKENS)


def _missing_stops(stored: StoredVocabulary, needed: set[int]) -> Iterator[Result]:
    missing, only_by_key = needed - stored.stops, needed - stored.stops_by_text
    held = [stored.id_of(role) for role in keys.TURN_ENDS]
    free = [role for at, role in enumerate(keys.TURN_ENDS) if held[at] not in only_by_key or held[at] in held[:at]]
    if held[0] in needed and free[:1] == ["eos"]:  # It is right as it is, so the other keys are named first.
        free = [*free[1:], "eos"] if len(free) > 1 else []
    if free and (holdable := missing - stored.never_stops):
        key = keys.id_key(free[0])
        found = f"is {stored.get(key, 'missing')}, and {ENGINE.name} stops at {_tokens(stored, stored.stops)}"
        yield stored.finding(key, f"{found}, but not at the source's {_tokens(stored, holdable)}", Mistake.STOP_TOKENS)
    elif missing:
        yield warning(
            f"{ENGINE.name} does not stop at the source's {_tokens(stored, missing)}, and no key can hold it."
        )


def _tokens(stored: StoredVocabulary, indices: set[int]) -> str:
    return listing([stored.token(index) for index in sorted(indices)]) or "no token"
