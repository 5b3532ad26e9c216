"""The files that travel with the weights: which they are, by name, and their contents as values."""

import re
from collections.abc import Sequence

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.tensors import Store

GENERATION_NAME = "generation_config.json"
TEMPLATE_NAMES = ("chat_template.jinja", "chat_template.json")
QUANTIZATION_NAMES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
"""Where ModelOpt, GPTQ and AWQ may state their scheme, in place of the config."""
TOKENIZER_FILE = re.compile(
    r"(\w+_)?tokenizer(_config)?\.jsonl?|tokenizer\.model\.v\w+|[^/]*\.(tiktoken|spm|model)|tekken\.json"
    r"|(added_tokens|special_tokens_map)\.(json|txt)|(vocab|merges)[^/]*\.(json|txt|bpe)"
    r"|(additional_)?chat_templates/[^/]*\.jinja"
)
TRAINER_FILE = re.compile(
    r"(optimizer|scheduler|lr_scheduler|scaler|rng_state|random_states|training_args|trainer_state|zero_to_fp32)"
    r"([-_.].*)?|.*optim_states\.pt"
)
_SETTINGS = re.compile(r"generation_config\.json|[^/]*processor_config\.json|chat_template\.json|[^/]*\.jinja")
_CODE_AND_PAPERS = re.compile(r"[^/]*\.py|(?i:(readme|licen[sc]e|notice|copying|use_policy)[^/]*)")


class SideFile(Struct, frozen=True):
    """Its bytes may be in a file, or in memory where a container derives them from its metadata."""

    store: Store
    size: int

    def read(self, most: int | None = None) -> bytes:
        data = bytearray(self.size if most is None else min(most, self.size))
        self.store.read_into(0, memoryview(data))
        return bytes(data)


def select_side_files(names: Sequence[str], *, whole_folder: bool) -> list[str]:
    """A lone file's folder may be anybody's, so its code and papers count only beside a config."""
    patterns = [TOKENIZER_FILE, _SETTINGS]
    if whole_folder or CONFIG_NAME in names:
        patterns.append(_CODE_AND_PAPERS)
    return [
        name
        for name in names
        if (name in QUANTIZATION_NAMES or any(pattern.fullmatch(name) for pattern in patterns))
        and not name.startswith(".")
        and not TRAINER_FILE.fullmatch(name)
    ]
