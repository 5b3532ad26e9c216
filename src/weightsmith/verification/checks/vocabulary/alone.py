"""What a file's tokenizer shows with no source to hold it to."""

from collections.abc import Iterator

from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.sides import uncompared, warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod
from weightsmith.verification.checks.vocabulary.merges import merges_without_tokens
from weightsmith.verification.checks.vocabulary.refusals import BYTE_TEXTS
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown
from weightsmith.verification.evidence.side_files.templates import compiles
from weightsmith.verification.verdict import Result


def judge_alone(stored: StoredVocabulary) -> Iterator[Result]:
    if stored.splitting:
        yield from merges_without_tokens(stored)
        if stored.pre == "default":
            yield warning(f"{keys.PRE} {stored.says(keys.PRE, stored.pre)}: hardly any tokenizer splits text so.")
    elif stored.model.method is not EncodingMethod.BYTE_PAIRS and len(set(stored.scores)) == 1:
        yield warning(f"{keys.SCORES} ranks no token above another, so texts are unlikely to get the right ids.")
    for role, index in stored.stops_by_role.items():
        if index not in stored.matched_whole:
            says = stored.says(keys.id_key(role), index)
            yield warning(f"{keys.id_key(role)} {says}, and stops at the ordinary token {shown(stored.texts[index])}.")
    for role in keys.ROLES:
        if (index := stored.get(keys.id_key(role), 0)) >= len(stored.texts):
            yield warning(f"{keys.id_key(role)} is {index}, beyond the vocabulary, so {ENGINE.name} ignores it.")
    if (template := stored.get(keys.TEMPLATE)) and not compiles(template):
        yield stored.finding(keys.TEMPLATE, "is not valid Jinja", Mistake.CHAT_TEMPLATE)
    yield uncompared("the tokenizer's vocabulary, merges or scores, splitting rules, special tokens and chat templates")


def missing_bytes(stored: StoredVocabulary) -> Iterator[Result]:
    if stored.model.method is EncodingMethod.SCORED_PAIRS:
        lost = [text for byte, text in enumerate(BYTE_TEXTS) if byte > 127 and text not in stored.ids]
        if lost:
            yield warning(
                f"{keys.TOKENS} lacks {lost[0]}, so {ENGINE.name} may abort on a character that has no token."
            )
