"""The tokenizer, chat template and stop tokens: what a model needs besides weights, and logits never test."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME, TEMPLATE_NAMES, TOKENIZER_FILE
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.report import Finding

_SETTINGS = "tokenizer_config.json"


class SideFacts(msgspec.Struct, frozen=True):
    tokenizer: dict[str, str]
    """A digest for each file."""
    template: tuple[str, str] | None
    """The file that holds the chat template, and the template's digest."""
    stop_ids: dict[str, list[int]]
    """By the file that lists them."""


def side_facts(checkpoint: Checkpoint, trust_remote_code: bool = False) -> SideFacts:
    contents = {
        name: _parsed(name, file.read())
        for name, file in checkpoint.side_files.items()
        if TOKENIZER_FILE.fullmatch(name) or name in (*TEMPLATE_NAMES, GENERATION_NAME)
    }
    # transformers has kept the template in three places; moving it between them changes nothing.
    template = None
    for name in (_SETTINGS, *reversed(TEMPLATE_NAMES)):
        content = contents.get(name)
        text = content.pop("chat_template", None) if isinstance(content, dict) else content
        if text and (name != _SETTINGS or isinstance(content, dict)):
            template = name, _digest(text.replace(b"\r\n", b"\n") if isinstance(text, bytes) else text)
    stop_ids = {}
    for name, content in (
        (CONFIG_NAME, checkpoint.config.values.readable()),
        (GENERATION_NAME, contents.get(GENERATION_NAME)),
    ):
        found = content.get("eos_token_id") if isinstance(content, dict) else None
        stop_ids[name] = sorted({i for i in (found if isinstance(found, list) else [found]) if type(i) is int})
    tokenizer = {name: _digest(content) for name, content in contents.items() if TOKENIZER_FILE.fullmatch(name)}
    return SideFacts(tokenizer, template, stop_ids)


def side_findings(expected: SideFacts, found: SideFacts) -> Iterator[Finding]:
    wanted, actual = ({i for ids in facts.stop_ids.values() for i in ids} for facts in (expected, found))
    for name, ids in expected.stop_ids.items():
        now = found.stop_ids.get(name, [])
        # Engines fall back on the config's ids where the generation config gives none.
        harmless = wanted == actual and (set(now) >= set(ids) or (name == GENERATION_NAME and not now))
        if now != ids and not harmless:
            yield Finding(name, Mistake.STOP_TOKENS, f"gives the stop tokens {now}, where the source gives {ids}")
    for name, digest in expected.tokenizer.items():
        if found.tokenizer.get(name) != digest:
            yield Finding(
                name, Mistake.TOKENIZER, "differs from the source's" if name in found.tokenizer else "is missing"
            )
    if expected.template and not found.template:
        yield Finding(expected.template[0], Mistake.CHAT_TEMPLATE, "has lost the source's chat template")
    elif found.template and expected.template and found.template[1] != expected.template[1]:
        yield Finding(found.template[0], Mistake.CHAT_TEMPLATE, "has another chat template than the source")


def _parsed(name: str, data: bytes) -> Any:
    """JSON as its value, so that spacing does not count; anything else as bytes."""
    try:
        return json.loads(data) if name.endswith(".json") else data
    except (ValueError, RecursionError):
        return data


def _digest(content: Any) -> str:
    text = content if isinstance(content, bytes | str) else json.dumps(content, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))
