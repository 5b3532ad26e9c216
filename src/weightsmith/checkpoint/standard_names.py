"""The names under which loaders look for a checkpoint's files. Exact, as `--overwrite` deletes by them."""

import re

from weightsmith.checkpoint.containers.rank_files import RANK_FILE

_VARIANT = r"(\.(fp16|bf16|fp32))?"
WEIGHT_FILE = re.compile(
    rf"(model|consolidated){_VARIANT}(-\d+-of-\d+)?\.safetensors|pytorch_model{_VARIANT}(-\d+-of-\d+)?\.bin"
    rf"|((model|consolidated)\.safetensors|pytorch_model\.bin)\.index{_VARIANT}\.json|{RANK_FILE.pattern}"
)
TEMPLATE_FOLDERS = ("additional_chat_templates", "chat_templates")
LOADED_FILE = re.compile(
    r"(|generation_|tokenizer_|processor_|(video_)?preprocessor_|hf_quant_|quantize_|quant_)config\.json"
    r"|tokenizer\.(jsonl?|model(\.v\w+)?)|(spiece|spm|sentencepiece(\.bpe)?|tiktoken)\.model|(source|target)\.spm"
    r"|[^/]*\.tiktoken|(tekken|added_tokens|special_tokens_map)\.json|vocab\.(json|txt|bpe)|merges\.txt"
    rf"|chat_template\.(jinja|json)|({'|'.join(TEMPLATE_FOLDERS)})(/[^/]*\.jinja)?"
)
"""Settings, tokenizers and templates."""
PAPER = re.compile(r"(readme|licen[sc]e|notice|copying|use_policy)[^/]*", re.IGNORECASE)
