"""Chat templates: a default one, and others by name."""

import re

from msgspec import Struct

from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import NAMED_TEMPLATE, TEMPLATE_NAMES, TOKENIZER_SETTINGS_NAME
from weightsmith.conversion.gguf_tokenizer.engine import TEMPLATE_KEY
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles

_DEFAULT = "default"


class _NamedTemplate(Struct):
    name: str
    template: str


def template_keys(files: TokenizerFiles) -> dict[str, Entry]:
    templates = _templates(files)
    keys = {TEMPLATE_KEY: Entry("string", templates.pop(_DEFAULT))} if _DEFAULT in templates else {}
    named = {key_safe(name): text for name, text in templates.items()}
    if len(named) < len(templates):
        raise files.error(
            TOKENIZER_SETTINGS_NAME,
            f"the chat templates {sorted(templates)} must differ in their letters or digits. Rename one.",
        )
    if named:
        keys[f"{TEMPLATE_KEY}s"] = Entry("string[]", sorted(named))
    return keys | {f"{TEMPLATE_KEY}.{name}": Entry("string", text) for name, text in named.items()}


def key_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def _templates(files: TokenizerFiles) -> dict[str, str]:
    """Files of their own go before the settings, as in transformers."""
    plain, wrapped = TEMPLATE_NAMES
    matches = (NAMED_TEMPLATE.fullmatch(name) for name in sorted(files.checkpoint.side_files))
    found = {match[1]: files.text(match[0]) for match in matches if match}
    if files.has(plain):
        found[_DEFAULT] = files.text(plain)
    if found:
        return found
    name = wrapped if files.has(wrapped) else TOKENIZER_SETTINGS_NAME
    values = files.decoded(wrapped, dict[str, object]) if name == wrapped else files.settings
    stated = files.typed(name, "chat_template", values.get("chat_template"), str | list[_NamedTemplate] | None)
    return {_DEFAULT: stated} if isinstance(stated, str) else {each.name: each.template for each in stated or ()}
