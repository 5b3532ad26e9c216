"""`engine.yaml`, typed, and the names of the keys."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

PREFIX = "tokenizer.ggml."
TEMPLATE_KEY = "tokenizer.chat_template"
ID_KEYS = {
    "bos": f"{PREFIX}bos_token_id",
    "eos": f"{PREFIX}eos_token_id",
    "eot": f"{PREFIX}eot_token_id",
    "eom": f"{PREFIX}eom_token_id",
    "unk": f"{PREFIX}unknown_token_id",
    "pad": f"{PREFIX}padding_token_id",
    "sep": f"{PREFIX}seperator_token_id",  # GGUF's spelling.
    "mask": f"{PREFIX}mask_token_id",
}
NO_MODEL = "none"
DEFAULT_PRE = "default"


class Splitter(Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    splits: tuple[str, ...]
    whole_words: bool = False
    adds_bos: bool = False
    cuts_at_marks: bool = False


class ModelNames(Struct, frozen=True, forbid_unknown_fields=True):
    byte_pairs: str
    pieces: str
    scored_lines: str


class ClassRules(Struct, frozen=True, forbid_unknown_fields=True):
    pre: str
    nfc: bool = False


class Customs(Struct, frozen=True, forbid_unknown_fields=True):
    pre: str | None = None
    roles: dict[str, str] = msgspec.field(default_factory=dict)


class CompiledRules(Struct, frozen=True, forbid_unknown_fields=True):
    models: ModelNames
    splitters: tuple[Splitter, ...]
    byte_level_split: str
    spellings: dict[str, str]
    classes: dict[str, ClassRules]
    scored_lines_class: str
    scored_lines_marker: str
    architectures: dict[str, Customs]
    control_tokens: str
    stop_tokens: frozenset[str]
    overruled_stop_tokens: dict[str, list[frozenset[str]]]
    default_ids: dict[str, dict[str, int]]

    def splitter(self, name: str | None) -> Splitter | None:
        return next((each for each in self.splitters if name in each.names), None)

    def customs(self, architecture: str) -> Customs:
        return self.architectures.get(architecture, Customs())


@cache
def engine() -> CompiledRules:
    return msgspec.yaml.decode(Path(__file__).with_name("engine.yaml").read_bytes(), type=CompiledRules)
