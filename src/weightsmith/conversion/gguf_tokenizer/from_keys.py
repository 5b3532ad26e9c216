"""The files from which transformers gives the ids that the engine gives from a GGUF file's keys."""

import json
from typing import Any

from weightsmith.checkpoint.metadata import Metadata
from weightsmith.checkpoint.side_files import GENERATION_NAME, TEMPLATE_NAMES, TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME
from weightsmith.conversion.gguf_tokenizer.engine import NO_MODEL, PREFIX, TEMPLATE_KEY, engine
from weightsmith.conversion.gguf_tokenizer.scored_lines import LINES_NAME, TYPE_NAMES
from weightsmith.conversion.gguf_tokenizer.stored import StoredTokenizer, stored_value
from weightsmith.conversion.gguf_tokenizer.table import NORMAL
from weightsmith.conversion.gguf_tokenizer.templates import key_safe
from weightsmith.conversion.gguf_tokenizer.tokenizer_json import tokenizer_json
from weightsmith.support.errors import InputError


def from_metadata(metadata: Metadata) -> dict[str, bytes]:
    """By file name. A file with no tokenizer gives none."""
    if stored_value(metadata, f"{PREFIX}model", "string", NO_MODEL) in (NO_MODEL, "no_vocab"):
        return {}
    stored = StoredTokenizer(metadata)
    texts = {
        TOKENIZER_NAME: json.dumps(tokenizer_json(stored), ensure_ascii=False),
        TOKENIZER_SETTINGS_NAME: json.dumps(_settings(stored), ensure_ascii=False, indent=2),
        GENERATION_NAME: json.dumps(_generation(stored), indent=2),
    }
    if stored.model == engine().models.scored_lines:
        texts[LINES_NAME] = "\n".join(
            json.dumps([token, stored.scores[index], TYPE_NAMES.get(kind, TYPE_NAMES[NORMAL])], ensure_ascii=False)
            for index, token, kind in stored.entries
        )
    files = {name: text + "\n" for name, text in texts.items()} | _templates(metadata)
    try:
        return {name: text.encode() for name, text in files.items()}
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"The GGUF file's tokenizer has text that is not UTF-8, near {near!a}, which transformers cannot hold. "
            "The file may be damaged: download it again."
        ) from None


def _settings(stored: StoredTokenizer) -> dict[str, Any]:
    named = [role for role in ("bos", "eos", "unk", "pad", "sep", "mask") if role in stored.ids]
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{f"{role}_token": stored.tokens[stored.ids[role]] for role in named},
        "add_bos_token": stored.adds("bos"),
        "add_eos_token": stored.adds("eos"),
        "clean_up_tokenization_spaces": stored.flag("clean_spaces", False),
    }


def _generation(stored: StoredTokenizer) -> dict[str, Any]:
    settings: dict[str, Any] = {f"{role}_token_id": stored.ids[role] for role in ("bos", "pad") if role in stored.ids}
    if stops := stored.stop_ids():
        settings["eos_token_id"] = stops if len(stops) > 1 else stops[0]
    return settings


def _templates(metadata: Metadata) -> dict[str, str]:
    paths = {
        key: f"additional_chat_templates/{key_safe(key.removeprefix(f'{TEMPLATE_KEY}.'))}.jinja"
        for key in metadata
        if key.startswith(f"{TEMPLATE_KEY}.")
    }
    if TEMPLATE_KEY in metadata:
        paths[TEMPLATE_KEY] = TEMPLATE_NAMES[0]
    return {path: stored_value(metadata, key, "string") for key, path in paths.items()}
