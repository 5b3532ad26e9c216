"""Which chat templates a folder has, and what they render."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import NAMED_TEMPLATE, PROCESSOR_NAME, TEMPLATE_NAMES, TOKENIZER_SETTINGS_NAME
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.verification.evidence.side_files.loading import NotLoaded, using_transformers

DEFAULT = "default"

_NOW = datetime(2031, 3, 14, 15, 9, 26)
_FIELDS = "".join(f"|replace('%{code}', '{_NOW:%{code}}')" for code in "aAbBdHIjmMpSyY")
_STOPPED_CLOCK = f"{{% macro strftime_now(format) %}}{{{{ format{_FIELDS} }}}}{{% endmacro %}}\n"
"""transformers hands a template only plain data, so its clock is hidden behind a macro of the same name."""


def templates_by_name(value: object) -> dict[str, str]:
    """From any of the forms that transformers takes: a text, a mapping, or a list of names with texts."""
    if isinstance(value, list):
        value = {entry.get("name"): entry.get("template") for entry in value if isinstance(entry, dict)}
    named = value if isinstance(value, dict) else {} if value is None else {DEFAULT: value}
    return {_encodable(name): _encodable(text) for name, text in named.items()}


def template_files(checkpoint: Checkpoint) -> dict[str, str]:
    """The file of each template that has its own. Any of these hides all those in the tokenizer's config."""
    files = {DEFAULT: TEMPLATE_NAMES[0]} if TEMPLATE_NAMES[0] in checkpoint.side_files else {}
    return files | {found[1]: name for name in checkpoint.side_files if (found := NAMED_TEMPLATE.fullmatch(name))}


def stated_templates(checkpoint: Checkpoint) -> dict[str, str]:
    """The tokenizer's templates, for when it is not loaded."""
    texts = {
        template: checkpoint.side_files[name].read().decode(errors="replace").replace("\r\n", "\n")
        for template, name in template_files(checkpoint).items()
    }
    return templates_by_name(texts or StatedTokens(checkpoint).object_in(TOKENIZER_SETTINGS_NAME).get("chat_template"))


def processor_template(checkpoint: Checkpoint) -> tuple[str, str] | None:
    """The file and text of a template that a processor takes in place of the tokenizer's."""
    for name in (PROCESSOR_NAME, TEMPLATE_NAMES[1]):
        if found := templates_by_name(StatedTokens(checkpoint).object_in(name).get("chat_template")):
            return name, "".join(found.values())
    return None


def render(template: str, messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str | None:
    """None if the template refuses this conversation, or is broken."""
    try:
        with using_transformers():
            from transformers.utils.chat_template_utils import render_jinja_template

            conversations: Any = [messages]
            return str(render_jinja_template(conversations, chat_template=_STOPPED_CLOCK + template, **variables)[0][0])
    except NotLoaded:
        return None


def compiles(template: str) -> bool:
    return render(f"{{% if false %}}\n{template}{{% endif %}}", [], {}) is not None


def _encodable(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()
