"""Tiny models that have no family here, with what transformers computes on them after an ordinary load."""

import torch
import transformers
from safetensors.torch import save_file

TEXT = {"hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 90}
CAUSAL = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PICTURE = {"hidden_size": 24, "intermediate_size": 28, "num_hidden_layers": 2, "num_attention_heads": 2}
PICTURE |= {"image_size": 8, "patch_size": 2}
SPEECH = {"d_model": 24, "vocab_size": 90, "num_mel_bins": 10, "max_source_positions": 14, "max_target_positions": 20}
SPEECH |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
SPEECH |= {"encoder_ffn_dim": 28, "decoder_ffn_dim": 28, "decoder_start_token_id": 1, "begin_suppress_tokens": None}
SPEECH |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GRID = {"depth": 2, "hidden_size": 24, "intermediate_size": 28, "num_heads": 2, "patch_size": 2, "out_hidden_size": 48}
GRID |= {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 2, 2]}
MARKS = {"image_token_id": 89, "video_token_id": 88, "vision_start_token_id": 87, "vision_end_token_id": 86}

_seeded = torch.Generator().manual_seed(1)
IDS = torch.randint(3, 80, (1, 14), generator=_seeded)
WITH_PICTURE = torch.cat([IDS[:, :3], torch.full((1, 4), 89), IDS[:, 3:]], 1)
PIXELS, SOUND, PATCHES = (torch.randn(shape, generator=_seeded) for shape in ((1, 3, 8, 8), (1, 10, 28), (16, 24)))

MODELS = {
    "experts": ("MixtralForCausalLM", CAUSAL | {"num_local_experts": 5}, {"input_ids": IDS}),
    "fused": ("Phi3ForCausalLM", CAUSAL, {"input_ids": IDS}),
    "capped": ("Gemma2ForCausalLM", CAUSAL | {"head_dim": 8, "sliding_window": 5}, {"input_ids": IDS}),
    "reward": ("Qwen2ForSequenceClassification", CAUSAL | {"num_labels": 1}, {"input_ids": IDS}),
    "classifier": ("BertForSequenceClassification", TEXT | {"num_labels": 3}, {"input_ids": IDS}),
    "encoder": ("BertModel", TEXT, {"input_ids": IDS}),
    "translator": (
        "T5ForConditionalGeneration",
        {"d_model": 24, "d_kv": 6, "d_ff": 28, "num_layers": 2, "num_heads": 2, "vocab_size": 90},
        {"input_ids": IDS, "decoder_input_ids": IDS[:, :9]},
    ),
    "vision": ("ViTForImageClassification", PICTURE | {"num_labels": 7}, {"pixel_values": PIXELS}),
    "audio": ("WhisperForConditionalGeneration", SPEECH, {"input_features": SOUND, "decoder_input_ids": IDS}),
    "multimodal": (
        "Qwen3VLForConditionalGeneration",
        {"text_config": CAUSAL | {"head_dim": 12, "rope_parameters": SECTIONS}, "vision_config": GRID, **MARKS},
        {
            "input_ids": WITH_PICTURE,
            "mm_token_type_ids": (WITH_PICTURE == 89).long(),
            "pixel_values": PATCHES,
            "image_grid_thw": torch.tensor([[1, 4, 4]]),
        },
    ),
}


def build(kind, folder, **changes):
    name, sizes, _ = MODELS[kind]
    model = getattr(transformers, name)(getattr(transformers, name).config_class(**sizes | changes))
    seeded = torch.Generator().manual_seed(0)
    for parameter in model.parameters():  # So that no gain is 1 and no bias 0.
        noise = torch.randn(parameter.shape, generator=seeded)
        parameter.data = noise / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else 1 + noise / 3
    model.save_pretrained(folder)
    return folder


def outside_golden(kind, folder, file, **changes):
    name, _, inputs = MODELS[kind]
    # Some releases pick a fused attention that does not cap its scores.
    model = getattr(transformers, name).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    inputs = inputs | changes
    with torch.no_grad():
        given = model(**inputs)
    outputs = {key: given[key] for key in ("logits", "last_hidden_state", "pooler_output") if key in given}
    save_file({key: each.contiguous().clone() for key, each in (inputs | outputs).items() if each is not None}, file)
    return file
