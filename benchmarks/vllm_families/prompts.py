"""A tokenizer and an image processor for a tiny random model, and the prompts that it is given."""

import json

import numpy as np
import transformers
from PIL import Image
from tokenizers import Tokenizer, models

# Each character is a token, whichever class a model type has its tokenizer read by.
TEXT = "Sphinx,judge"
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8))
COLOURS = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.3, 0.2, 0.25]}

# The tokens from id 7 on, where the cases' configs expect them; what stands for a picture; the processor's files.
GEMMA = {
    "tokens": ["<image_soft_token>", "\n", "<start_of_image>", "<end_of_image>", "\n\n", "\n\n\n", "\n\n\n\n"],
    "roles": {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
    "placeholder": "<start_of_image>",
    "preprocessor": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 8, "width": 8}},
    "processor": {"image_seq_length": 4},
}
PIXTRAL = {
    "tokens": ["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    "placeholder": "[IMG]",
    "preprocessor": {"image_processor_type": "PixtralImageProcessor", "size": {"longest_edge": 8}, "patch_size": 2},
    "processor": {"patch_size": 2, "spatial_merge_size": 2},
}
QWEN = {
    "tokens": ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"],
    "placeholder": "<|vision_start|><|image_pad|><|vision_end|>",
    "preprocessor": {
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": 16, "longest_edge": 64},
        "patch_size": 2,
    },
    "processor": {},
}


def vision_of(config):
    if "vision_config" in config:
        return {"gemma3": GEMMA, "mistral3": PIXTRAL}.get(config["model_type"], QWEN)
    return None


def write_processor(config, folder):
    vision = vision_of(config) or {}
    size = config.get("text_config", config)["vocab_size"]
    words = [chr(i) if 32 < i < 127 else f"<{i}>" for i in range(size)]
    special = vision.get("tokens", [])
    words[7 : 7 + len(special)] = special
    words[:3] = "<pad>", "<s>", "</s>"
    splitter = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, merges=[]))
    splitter.add_special_tokens(special)
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"} | vision.get("roles", {})
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **roles).save_pretrained(folder)
    if vision:
        (folder / "preprocessor_config.json").write_text(json.dumps(vision["preprocessor"] | COLOURS))
        (folder / "processor_config.json").write_text(json.dumps(vision["processor"]))


def prompts_for(config):
    """By name: the text, and the picture if there is one."""
    prompts = {"text": (TEXT, None)}
    if vision := vision_of(config):
        prompts["picture"] = (f"my{vision['placeholder']}vow!", PICTURE)
    return prompts
