"""A GGUF's chat templates."""

import re
from collections.abc import Iterator

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.conversations import QUESTION
from weightsmith.verification.checks.side.sides import Sides, contrast, warning
from weightsmith.verification.checks.side.templates import compare_templates
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.evidence.side_files.templates import (
    DEFAULT,
    processor_template,
    render,
    stated_templates,
)
from weightsmith.verification.verdict import Result


def compare_chat(stored: StoredVocabulary, source: Checkpoint) -> Iterator[Result]:
    expected = {_as_in_a_key(name): text for name, text in stated_templates(source).items() if text}
    found = {_as_in_a_key(name): text for name, text in stored.templates.items()}
    if (own := processor_template(source)) and (DEFAULT not in expected or found.get(DEFAULT) == own[1]):
        expected[DEFAULT] = own[1]
    for name in sorted({*expected, *found}):
        key = keys.TEMPLATE if name == DEFAULT else f"{keys.TEMPLATE}.{name}"
        was, now = expected.get(name), found.get(name)
        if was is None or now is None:
            flaw = f"is {shown(now)}, where the source has none" if now else f"is missing; the source has {shown(was)}"
            yield stored.finding(key, flaw, Mistake.CHAT_TEMPLATE)
            continue
        for result in compare_templates(_with_only(was, source), {DEFAULT: now}):
            if result.finding:
                yield stored.finding(key, result.finding.explanation, Mistake.CHAT_TEMPLATE)
            else:
                yield warning(
                    f"{key} rendered every trial as the source's template does, but may differ on other chats: "
                    f"its text has {contrast(now, was)}."
                )


def doubled_bos_in_chat(stored: StoredVocabulary) -> Iterator[Result]:
    template, index = stored.templates.get(DEFAULT), stored.id_of("bos")
    if template is None or index is None:
        return
    bos = stored.texts[index]
    if "bos_token" not in template and bos not in template:
        return
    text = render(template, [QUESTION], {"bos_token": bos, "eos_token": ""}) or ""
    if text.startswith(bos) and text.removeprefix(bos).lstrip().startswith(bos):
        yield warning(f"doubled BOS: {keys.TEMPLATE} starts with {shown(bos)} twice.")
    elif text.startswith(bos) and stored.add_bos:
        yield warning(
            f"doubled BOS: {keys.TEMPLATE} starts with {shown(bos)} and {keys.ADD_BOS} adds it too. "
            f"{ENGINE.name}'s own chat drops one; a chat that you render yourself gets both."
        )
    elif text.lstrip().startswith(bos) and stored.add_bos:
        yield warning(
            f"doubled BOS: {keys.TEMPLATE} has {shown(bos)} after white space, and {keys.ADD_BOS} adds it too."
        )


def _as_in_a_key(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def _with_only(template: str, source: Checkpoint) -> Sides:
    """Both templates are rendered with the source's special tokens. The file's are compared apart."""
    return Sides(
        expected=SideFacts(templates={DEFAULT: template}),
        expected_config={},
        found=SideFacts(),
        checkpoint=source,
        trust_remote_code=False,
        refused=frozenset(),
    )
