"""Which token has which role, which are put around a text, and which end generation."""

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.side_files import GENERATION_NAME, TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME
from weightsmith.conversion.gguf_tokenizer.engine import ID_KEYS, PREFIX, engine
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles
from weightsmith.conversion.gguf_tokenizer.table import CONTROL, NORMAL, USER_DEFINED, TokenTable

_NAMED_ROLES = ("bos", "eos", "unk", "pad", "sep", "mask")
_SPARE_STOP_ROLES = ("eot", "eom")


class _Slot(Struct):
    id: str


class _Framing(Struct):
    """The tokens that a post-processor puts around a text."""

    before: list[str]
    after: list[str]
    states_after: bool = False
    separates_pairs: bool | None = None


def special_keys(files: TokenizerFiles, table: TokenTable, architecture: str) -> dict[str, Entry]:
    ids = _roles(files, table, architecture)
    flags = _flags(files, table, ids)
    _cover_stop_tokens(files, table, ids)
    return {ID_KEYS[role]: Entry("u32", index) for role, index in ids.items()} | {
        f"{PREFIX}add_{role}_token": Entry("bool", flag) for role, flag in flags.items()
    }


def _roles(files: TokenizerFiles, table: TokenTable, architecture: str) -> dict[str, int]:
    """The tokenizer's settings come first, then the config, then the architecture's custom."""
    # Of a lone tokenizer.model, published files state just the two roles that the engine acts on.
    is_lone_model = files.tokenizer is None and table.keys["model"].value == engine().models.pieces
    ids = {}
    for role in _NAMED_ROLES:
        token = files.named_token(role)
        if token is not None and token not in table.ids:
            files.warnings.append(f"{TOKENIZER_SETTINGS_NAME}: the {role}_token {token!r} is not in the vocabulary")
        elif token is not None:
            if table.types[table.ids[token]] in (NORMAL, USER_DEFINED):  # transformers makes it special.
                table.types[table.ids[token]] = CONTROL
            if role in ("bos", "eos") or not is_lone_model:
                ids[role] = table.ids[token]
        listed = _ids_in(files, CONFIG_NAME, files.config, role) if role not in ids else []
        if usable := [index for index in listed if 0 <= index < len(table.tokens)]:
            ids[role] = usable[0]
    customs = engine().customs(architecture).roles
    return {role: table.ids[token] for role, token in customs.items() if token in table.ids} | ids


def _ids_in(files: TokenizerFiles, name: str, values: dict[str, object], role: str) -> list[int]:
    key = f"{role}_token_id"
    stated = files.typed(name, key, values.get(key), int | list[int] | None)
    return [stated] if isinstance(stated, int) else stated or []


def _flags(files: TokenizerFiles, table: TokenTable, ids: dict[str, int]) -> dict[str, bool]:
    """add_bos_token is always written, because its default depends on the other keys."""
    stated = {role: flag for role in ("bos", "eos") if (flag := files.flag(f"add_{role}_token")) is not None}
    model = table.keys["model"].value
    if files.tokenizer is None:
        flags = {"bos": model != engine().models.byte_pairs} | stated
    else:
        flags = _flags_of_post_processor(files, table, ids, stated)
    for role in ("bos", "eos"):
        if flags.get(role) and role not in ids | engine().default_ids.get(model, {}):
            raise files.error(TOKENIZER_SETTINGS_NAME, f"has add_{role}_token but no {role}_token. Name that token.")
    if flags["bos"] and model == engine().models.scored_lines:
        files.warnings.append(
            "llama.cpp b9222 ignores add_bos_token for this tokenizer: start each prompt with "
            + repr(table.tokens[(engine().default_ids[model] | ids)["bos"]])
        )
    return flags


def _flags_of_post_processor(
    files: TokenizerFiles, table: TokenTable, ids: dict[str, int], stated: dict[str, bool]
) -> dict[str, bool]:
    framing = _framing(files)
    flags = {"bos": len(framing.before) == 1 and framing.before[0] in table.ids}
    if flags["bos"]:
        ids["bos"] = table.ids[framing.before[0]]
    if len(framing.after) == 1 and framing.after[0] in table.ids:
        ids.setdefault("eos", table.ids[framing.after[0]])
    if framing.after or framing.states_after or "eos" in stated:
        flags["eos"] = "eos" in ids and framing.after == [table.tokens[ids["eos"]]]
    if framing.separates_pairs is not None:
        flags["sep"] = framing.separates_pairs
    for role, side, tokens in (("bos", "before", framing.before), ("eos", "after", framing.after)):
        if tokens and not flags[role]:
            files.warnings.append(
                f"the tokenizer puts {''.join(tokens)!r} {side} every text, and llama.cpp can add only its one "
                f"{role} token there: write them in the prompt, unless the chat template does"
            )
        elif stated.get(role, bool(tokens)) != bool(tokens):
            files.warnings.append(
                f"add_{role}_token in {TOKENIZER_SETTINGS_NAME} disagrees with the post_processor of {TOKENIZER_NAME}. "
                f"Like transformers, the file follows the latter, and adds {'it' if tokens else 'none'}"
            )
    return flags


def _framing(files: TokenizerFiles) -> _Framing:
    framing = _Framing([], [])
    for step in files.steps(files.tokenizer.post_processor if files.tokenizer else None):
        match step:
            case {"type": "ByteLevel"}:
                framing.states_after = True
            case {"type": "RobertaProcessing" | "BertProcessing", "cls": [str(first), _], "sep": [str(last), _]}:
                framing = _Framing([first, *framing.before], [*framing.after, last], separates_pairs=True)
            case {"type": "TemplateProcessing"}:
                before, *_, after = _around_texts(files, step.get("single"))
                framing.before, framing.after = before + framing.before, framing.after + after
                if step.get("pair") and (between := _around_texts(files, step["pair"])[1]):
                    framing.separates_pairs = between not in (before, after, after + before)
            case _:
                raise files.unsupported(TOKENIZER_NAME, f"GGUF cannot state its post_processor {step.get('type')}")
    return framing


def _around_texts(files: TokenizerFiles, template: object) -> list[list[str]]:
    """A template's runs of tokens: before the first text, between texts, and after the last."""
    runs: list[list[str]] = [[]]
    for item in files.typed(TOKENIZER_NAME, "post_processor", template, list[dict[str, _Slot]]):
        if "SpecialToken" in item:
            runs[-1].append(item["SpecialToken"].id)
        else:
            runs.append([])
    if len(runs) < 2:
        raise files.damaged(TOKENIZER_NAME, "its post_processor has no place for the text")
    return runs


def _cover_stop_tokens(files: TokenizerFiles, table: TokenTable, ids: dict[str, int]) -> None:
    """The engine stops at three ids from the file, and at tokens that it knows by their text."""
    name, values = GENERATION_NAME, files.generation
    if values.get("eos_token_id") is None:
        name, values = CONFIG_NAME, files.config
    overruled = {
        token
        for token, causes in engine().overruled_stop_tokens.items()
        if any(cause <= table.ids.keys() for cause in causes)
    }
    for index in _ids_in(files, name, values, "eos"):
        if not 0 <= index < len(table.tokens):
            files.warnings.append(f"the stop token {index} of {name} has no row, so it is left out")
            continue
        token = table.tokens[index]
        ids.setdefault("eos", index)
        is_covered = token in engine().stop_tokens or index in [ids.get(role) for role in ("eos", *_SPARE_STOP_ROLES)]
        spare = [role for role in _SPARE_STOP_ROLES if role not in ids]
        if token in overruled or not (is_covered or spare):
            files.warnings.append(
                f"llama.cpp will not stop at {token!r}, id {index}, which {name} lists: give it as a stop string"
            )
        elif not is_covered:
            ids[spare[0]] = index
    if "eos" not in ids and table.keys["model"].value not in engine().default_ids:
        files.warnings.append("no file names a stop token, so llama.cpp stops at id 11: set eos_token in the tokenizer")
