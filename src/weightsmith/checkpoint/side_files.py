"""The files that travel with the weights: which they are, by name, and their contents as values."""

import re
from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.tensors import Store, read_bytes

GENERATION_NAME = "generation_config.json"
TOKENIZER_NAME = "tokenizer.json"
TOKENIZER_SETTINGS_NAME = "tokenizer_config.json"
SPECIAL_TOKENS_NAME = "special_tokens_map.json"
PROCESSOR_NAME = "processor_config.json"
TEMPLATE_NAMES = ("chat_template.jinja", "chat_template.json")
"""Only processors read the second."""
QUANTIZATION_NAMES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
"""Where ModelOpt, GPTQ and AWQ may state their scheme, in place of the config."""
NAMED_TEMPLATE = re.compile(r"additional_chat_templates/([^/]*)\.jinja")
TOKENIZER_FILE = re.compile(
    r"(\w+_)?tokenizer(_config)?\.jsonl?|tokenizer\.model\.v\w+|[^/]*\.(tiktoken|spm|model)|tekken\.json"
    r"|(added_tokens|special_tokens_map)\.(json|txt)|(vocab|merges)[^/]*\.(json|txt|bpe)"
    r"|(additional_)?chat_templates/[^/]*\.jinja"
)
TRAINER_FILE = re.compile(
    r"(optimizer|scheduler|lr_scheduler|scaler|rng_state|random_states|training_args|trainer_state|zero_to_\w+)"
    r"([-_.].*)?|.*optim_states\.pt|ds_to_universal\.py|(optim|extra_state)_world_size_\d+_rank_\d+\.pt"
)
_RARE_TOKENIZER_FILE = (
    r"tokenizer\.[\d.]+\.json|(normalizer|byte_maps|emoji|\w+_vocab|word_shape|word_pronunciation)\.json"
    r"|bpe\.codes|dict\.txt|\w+\.tokenizer"
)
_MODULES_NAME = "modules.json"
_MODULE_FOLDER = r"\d+_[A-Z]\w*/"
"""A step of a sentence-transformers model, as in 1_Pooling/. Some have small weights of their own."""


class Purpose(Enum):
    """What a loader does with a file. A name has the first purpose that it matches."""

    TEMPLATE = rf"chat_template\.(jinja|json)|{NAMED_TEMPLATE.pattern}"
    SETTINGS = (
        r"([^/]*processor|generation|audio_tokenizer|sentence_[\w-]+|joint_head|decision)_config\.json"
        rf"|config_sentence_transformers\.json|{_MODULE_FOLDER}config\.json|"
        + "|".join(map(re.escape, (_MODULES_NAME, *QUANTIZATION_NAMES)))
    )
    DATA = rf"[^/]*\.jinja|chat_templates/[^/]*\.jinja|(\w+_tokenizer/|{_MODULE_FOLDER})[^/.][^/]*|spk_dict\.pt"
    TOKENIZER = f"{TOKENIZER_FILE.pattern}|{_RARE_TOKENIZER_FILE}"
    CODE = r"(custom_generate/)?[^/]*\.py|custom_generate/requirements\.txt"
    PAPER = r"(?i:(readme|licen[sc]e|notice|copying|use_policy)[^/]*)"


class SideFile(Struct, frozen=True):
    """Its bytes may be in a file, or in memory where a container derives them from its metadata."""

    store: Store
    size: int

    def read(self, most: int | None = None) -> bytes:
        data = read_bytes(self.store, 0, self.size if most is None else min(most, self.size))
        return bytes(data)


def purpose_of(name: str) -> Purpose | None:
    return next((purpose for purpose in Purpose if re.fullmatch(purpose.value, name)), None)


def is_vocabulary(name: str) -> bool:
    """Whether it is a tokenizer's file, and more than settings for one."""
    settings = (TOKENIZER_SETTINGS_NAME, SPECIAL_TOKENS_NAME, "added_tokens.json")
    return purpose_of(name) is Purpose.TOKENIZER and name not in settings


def select_side_files(names: Sequence[str], *, whole_folder: bool) -> list[str]:
    """A lone file's folder may be anybody's, so its code and papers count only beside a config."""
    left = (None,) if whole_folder or CONFIG_NAME in names else (None, Purpose.CODE, Purpose.PAPER)
    has_modules = _MODULES_NAME in names
    return [
        name
        for name in names
        if purpose_of(name) not in left
        and not name.startswith(".")
        and not TRAINER_FILE.fullmatch(name)
        and (has_modules or not re.match(_MODULE_FOLDER, name))
    ]
