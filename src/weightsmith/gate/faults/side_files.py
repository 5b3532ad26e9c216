"""Faults in the tokenizer, the chat template, the generation settings and a model's own code."""

import json
from typing import Any

from weightsmith.gate.faults.specimen import Damage, NotApplicable, Specimen, require

_TOKENIZER, _SETTINGS, _GENERATION = "tokenizer.json", "tokenizer_config.json", "generation_config.json"
_TEMPLATE = "chat_template.jinja"


def _bytes(s: Specimen, file: str) -> bytes:
    require(file in s.checkpoint.side_files)
    return s.checkpoint.side_files[file].read()


def _read(s: Specimen, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_bytes(s, file)))
    except (TypeError, ValueError):
        raise NotApplicable from None


def _written(file: str, value: object) -> Damage:
    return Damage(files={file: json.dumps(value).encode()})


def _ordinary_tokens(tokenizer: dict[str, Any]) -> dict[str, int]:
    vocabulary = tokenizer.get("model", {}).get("vocab")
    require(isinstance(vocabulary, dict))
    added = {token["content"] for token in tokenizer.get("added_tokens", ())}
    return {token: index for token, index in vocabulary.items() if token not in added}


def exchange_token_ids(s: Specimen) -> Damage:
    tokenizer = _read(s, _TOKENIZER)
    tokens = _ordinary_tokens(tokenizer)
    first = s.choose(list(tokens))
    second = s.choose([token for token in tokens if token != first])
    tokenizer["model"]["vocab"] |= {first: tokens[second], second: tokens[first]}
    return _written(_TOKENIZER, tokenizer)


def drop_merge(s: Specimen) -> Damage:
    tokenizer = _read(s, _TOKENIZER)
    merges = tokenizer.get("model", {}).get("merges", [])
    merges.remove(s.choose(merges))
    return _written(_TOKENIZER, tokenizer)


def double_bos(s: Specimen) -> Damage:
    tokenizer = _read(s, _TOKENIZER)
    token, index = s.choose(list(_ordinary_tokens(tokenizer).items())[:1])
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    processor = {"type": "TemplateProcessing", "single": [start, start, first], "pair": [start, first, second]}
    special = {"special_tokens": {token: {"id": token, "ids": [index], "tokens": [token]}}}
    return _written(_TOKENIZER, tokenizer | {"post_processor": {**processor, **special}})


def _older_file(s: Specimen, file: str, value: object) -> Damage:
    """transformers reads these only where the tokenizer's config does not list the added tokens."""
    require("added_tokens_decoder" not in _read(s, _SETTINGS))
    return _written(file, value)


def stray_special_tokens(s: Specimen) -> Damage:
    return _older_file(s, "special_tokens_map.json", {"eos_token": "<stray>"})


def stray_added_tokens(s: Specimen) -> Damage:
    return _older_file(s, "added_tokens.json", {"<stray>": 10_000_000})


def flip_padding_side(s: Specimen) -> Damage:
    settings = _read(s, _SETTINGS)
    require("padding_side" in settings)  # Its default depends on the class.
    side = "left" if settings["padding_side"] == "right" else "right"
    return _written(_SETTINGS, settings | {"padding_side": side})


def hide_template(s: Specimen) -> Damage:
    require(_read(s, _SETTINGS).get("chat_template") and _TEMPLATE not in s.checkpoint.side_files)
    return Damage(files={_TEMPLATE: b""})


def lose_generation_prompt(s: Specimen) -> Damage:
    before, after = b"if add_generation_prompt", b"if false"
    file = _TEMPLATE if _TEMPLATE in s.checkpoint.side_files else _SETTINGS
    require(before in _bytes(s, file))
    return Damage(files={file: _bytes(s, file).replace(before, after)})


def change_sampling(s: Specimen) -> Damage:
    settings = _read(s, _GENERATION)
    key = s.choose(["temperature", "top_p", "repetition_penalty"])
    return _written(_GENERATION, settings | {key: (settings.get(key) or 1) / 2})


def stray_generation_config(s: Specimen) -> Damage:
    require(_GENERATION not in s.checkpoint.side_files)
    return _written(_GENERATION, {"eos_token_id": s.setting("eos_token_id"), "max_new_tokens": 1})


def change_preprocessing(s: Specimen) -> Damage:
    settings = _read(s, "preprocessor_config.json")
    require("processor_config.json" not in s.checkpoint.side_files)  # It may overrule the older file.
    key = s.choose([key for key in ("do_normalize", "do_rescale", "do_resize") if key in settings])
    return _written("preprocessor_config.json", settings | {key: not settings[key]})


def _json_file(s: Specimen) -> str:
    return s.choose([file for file in (_TOKENIZER, _SETTINGS, _GENERATION) if file in s.checkpoint.side_files])


def truncate_json(s: Specimen) -> Damage:
    data = _bytes(s, file := _json_file(s))
    return Damage(files={file: data[: len(data.rstrip()) // 2]})


def mark_byte_order(s: Specimen) -> Damage:
    file = _json_file(s)
    return Damage(files={file: b"\xef\xbb\xbf" + _bytes(s, file)})


def _code_file(s: Specimen) -> str:
    return s.choose(sorted(file for file in s.checkpoint.side_files if file.endswith(".py")))


def change_code(s: Specimen) -> Damage:
    file = _code_file(s)
    return Damage(files={file: _bytes(s, file) + b"\nSCALE = 2\n"})


def lose_code(s: Specimen) -> Damage:
    return Damage(files={_code_file(s): None})
