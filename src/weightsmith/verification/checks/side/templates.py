"""Chat templates, by what they render."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from weightsmith.checkpoint.side_files import TEMPLATE_NAMES, TOKENIZER_SETTINGS_NAME, Purpose
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.conversations import conversations
from weightsmith.verification.checks.side.sides import MISSING, Sides, contrast, differs, warning
from weightsmith.verification.evidence.side_files.templates import DEFAULT, render, template_files
from weightsmith.verification.verdict import Result

_MOST_AIMED = 150
_MASK = re.compile(r"(\{%[-+]?\s*)(end)?generation\b")
_STAND_INS = {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "pad", "unk")}


def compare_templates(sides: Sides, found: Mapping[str, str]) -> Iterator[Result]:
    expected = sides.expected.templates
    for name in sorted({*expected, *found}):
        title, key = "chat template", "chat_template"
        if name != DEFAULT:
            title, key = f"{title} {name!r}", f"{key}.{name}"
        yield from _compare(sides, _home(sides, name), title, key, expected.get(name), found.get(name))
    was, now = sides.expected.processor_template, sides.found.processor_template
    if own := now or was:  # A processor without its own takes the tokenizer's.
        texts = was[1] if was else expected.get(DEFAULT), now[1] if now else found.get(DEFAULT)
        yield from _compare(sides, own[0], "processor's chat template", "chat_template", *texts)


def _home(sides: Sides, template: str) -> str:
    """The file that holds it, or that held it, or that now hides it."""
    files = template_files(sides.checkpoint)
    former = TEMPLATE_NAMES[0] if template == DEFAULT else f"additional_chat_templates/{template}.jinja"
    if sides.changes(Purpose.TEMPLATE).get(former) == MISSING and template not in files:
        return TOKENIZER_SETTINGS_NAME if template in sides.found.templates else former
    return files.get(template) or next(iter(files.values()), TOKENIZER_SETTINGS_NAME)


def _compare(sides: Sides, file: str, title: str, key: str, was: str | None, now: str | None) -> Iterator[Result]:
    if was == now or file in sides.refused:
        return
    finding = partial(differs, file, Mistake.CHAT_TEMPLATE, key=key)
    if was is None or now is None:
        yield finding(f"has lost the source's {title}" if now is None else f"adds a {title} that the source lacks")
        return
    old, new = _words(was), _words(now)
    if old and old == new:
        return
    names, texts = (sorted({word for k, word in old + new if k == kind})[:_MOST_AIMED] for kind in ("name", "string"))
    special, rendered = _STAND_INS | StatedTokens(sides.checkpoint).special, False
    for description, messages, variables in conversations(names, texts):
        wanted, actual = (render(template, messages, special | variables) for template in (was, now))
        if wanted != actual:
            yield finding(f"has another {title}: for {description} it renders {contrast(actual, wanted)}")
            return
        rendered |= wanted is not None
        if _MASK.search(was) and len({render(_masked(each), messages, special | variables) for each in (was, now)}) > 1:
            yield finding(f"has another {title}: for {description} its generation tags mark other text")
            return
    if rendered:
        yield warning(
            f"the {title} in {file} rendered every trial as the source's does, but may differ on other chats: "
            f"its text has {contrast(now, was)}."
        )
    else:
        yield finding(f"has another {title}, and neither renders any trial: its text has {contrast(now, was)}")


def _masked(template: str) -> str:
    """Renders in capitals the text that training takes for the assistant's."""
    return _MASK.sub(lambda tag: tag[1] + ("endfilter" if tag[2] else "filter upper"), template)


def _words(template: str) -> list[tuple[str, str]]:
    """What Jinja's parser sees: no comments, spacing or style of quotes. Empty if it cannot be read."""
    import jinja2

    with suppress(jinja2.TemplateSyntaxError):
        stream = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).lexer.tokenize(template)
        return [(word.type, "" if word.type.endswith(("_begin", "_end")) else str(word.value)) for word in stream]
    return []
