"""A tiny, seeded model of any type that transformers has. Nothing here depends on weightsmith.

Widths are divided by one factor, which keeps the sums and products that a config's sizes must add up to.
"""

import copy
import importlib
import inspect
import json
import re
from contextlib import suppress

import torch
import transformers
from transformers.models.auto import modeling_auto

SMALL, LARGEST = 500_000, 30_000_000
"""In parameters: where shrinking stops, and what still counts as shrunk."""
VOCABULARY, EXPERTS = 384, 4

# The tasks that published checkpoints are saved for, likeliest first.
TASKS = [
    "IMAGE_TEXT_TO_TEXT",
    "MULTIMODAL_LM",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "MASKED_LM",
    "CAUSAL_LM",
    "CTC",
    "RNNT",
    "TDT",
    "ZERO_SHOT_IMAGE_CLASSIFICATION",
    "ZERO_SHOT_OBJECT_DETECTION",
    "OBJECT_DETECTION",
    "UNIVERSAL_SEGMENTATION",
    "DEPTH_ESTIMATION",
    "IMAGE_CLASSIFICATION",
    "VIDEO_CLASSIFICATION",
    "SEMANTIC_SEGMENTATION",
    "AUDIO_CLASSIFICATION",
    "TEXT_TO_WAVEFORM",
    "TEXT_TO_SPECTROGRAM",
    "KEYPOINT_DETECTION",
    "KEYPOINT_MATCHING",
    "TIME_SERIES_PREDICTION",
    "IMAGE_TO_IMAGE",
    "IMAGE_MATTING",
    "POSE_ESTIMATION",
    "TEXT_RECOGNITION",
    "TABLE_RECOGNITION",
    "RETRIEVAL",
    "VISUAL_QUESTION_ANSWERING",
]

DEPTH = re.compile(r"(num_\w*layers|n_(\w+_)?layers?|(en|de)coder_layers|^layers|^depth|^num_blocks|^[lrx]_layers)$")
LAYER_NUMBERS = re.compile(
    r"(indexes|indices|_idxs?|(scaling|source|index)_layers|layer_ids|hook_ids|feature_layer|attention_layers|attn_layers|(moe|extract|only)_layers)$"
)
WIDTH = re.compile(
    r"(hidden|intermediate|embed(ding)?|ffn|mlp|proj(ection)?|bottleneck|feed_?forward|_ff|latent|encoder|decoder|fpn"
    r"|quantization|(out|in)put|feature|model|vision|text|conv|tdnn|codevector|codebook(?=_dim)|emb|vit|project|base|stage_\w+"
    r"|adapter_(in|out)|upsample_initial|downsample|stem|neck_\w+|fusion)_(sizes?|dims?|channels?|width)(_\w+)?$"
    r"|^(d_(model|ff|inner|latents|embed)|n_(embd|inner)|dim|dff|dim_(ff|feedforward)|lru_width|num_pos_feats|\w*_conv_\w*channels|ext_pw_out_channel|depthwise_separable_out_channel|upsample_groups|vector_quantization_hidden_dimension|num_filters"
    r"|mamba_d_ssm|\w*linear_units|\w+_lora_rank|word_embed_proj_dim|(en|de)coder_in_channels|backbone_channel_list)$"
)
NO_WIDTH = re.compile(
    r"head_(dim|size)|pos_emb_|keypoint_decoder|image_embedding_size|^feature_size|^input_(size|dim)|projection_input_dim"
)
INNER = re.compile(r"intermediate_size|ffn_(dim|hidden)|^d_ff$|^dff$|mlp_dim|feedforward|linear_units|expert_dim")
MAIN_WIDTHS = ("embed_dim", "d_model", "hidden_size", "n_embd", "dim", "emb_dim", "hidden_dim")
HEADS = re.compile(r"^(num_(attention_)?heads|n_heads?|((en|de)coder_(num_)?)?attention_heads)$")
KEY_HEADS = re.compile(r"^((en|de)coder_)?(num_(key_value|kv)_heads|num_query_groups)$")
EXPERT_COUNT = re.compile(r"^((moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num)$")
EXPERTS_CHOSEN = re.compile(r"^(num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts)$")
AT_MOST = {
    "first_k_dense_replace": 1,
    "num_dense_layers": 1,
    "attn_layer_period": 2,
    "attn_layer_offset": 1,
    "num_kv_shared_layers": 0,
    "n_group": 1,
    "num_expert_group": 1,
    "hc_sinkhorn_iters": 3,
    "linear_head_dim": 16,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "stage_numb_of_layers": 2,
    "num_quantizers": 4,
    "topk_group": 1,
    "mamba_d_state": 16,
    "ssm_state_size": 16,
    "state_size": 16,
    "mamba_chunk_size": 32,
    "num_queries": 20,
    "mm_tokens_per_image": 16,
    "max_source_positions": 64,
    "attention_window": 32,
    "codebook_size": 64,
    "num_self_attends_per_block": 2,
    "max_text_length": 8,
    "H_cycles": 1,
    "L_cycles": 2,
    "num_layers_per_stack": 2,
    "num_res_blocks": 1,
    "num_codebooks": 4,
    "ngram_vocab_size_base": 64,
    "encoder_hash_byte_group_vocab": 64,
    "num_hash_buckets": 512,
}
UNSET = {
    "vocab_size": VOCABULARY,
    "n_routed_experts": EXPERTS,
    "num_experts": EXPERTS,
    "num_local_experts": EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
    "image_token_index": VOCABULARY - 65,
    "audio_token_id": VOCABULARY - 69,
    "image_token_id": VOCABULARY - 65,
    "video_token_index": VOCABULARY - 68,
    "pad_token_id": 0,
    "prediction_length": 8,
    "context_length": 16,
    "vocabulary_map": {"<image>": VOCABULARY - 65, "<|extra_200|>": VOCABULARY - 66, "IMGIMGBZ": VOCABULARY - 67},
}
"""Default configs leave these out, and checkpoints set them."""
EMPTY = {"projector_scale_factors": [1.0], "num_feature_levels": 1}
TO_THE_TEXT = ("out_hidden_size", "text_hidden_size", "output_hidden_size", "adapter_out_dim", "output_dim")


class DoesNotShrink(Exception):
    pass


def class_of(model_type):
    """The class that checkpoints of this type usually name. None where it is only a section of another's config."""
    config = transformers.CONFIG_MAPPING[model_type]
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {}) for task in TASKS]
    names = [table.get(model_type, ()) for table in tables]
    package = importlib.import_module(config.__module__.rpartition(".")[0])
    public = [name for name in dir(package) if name[0].isupper() and not re.search("PreT|Process|Token|Config$", name)]
    names += [name for name in public if name.endswith(("ForConditionalGeneration", "ForPrediction"))]
    names += [modeling_auto.MODEL_MAPPING_NAMES.get(model_type, ()), *sorted(public, key=len)]
    for name in (name for each in names for name in ([each] if isinstance(each, str) else each)):
        with suppress(AttributeError, ImportError):
            if (kind := getattr(transformers, name)).config_class is config:
                return kind
    return None


def shrink(kind, folder):
    """Saves a tiny model of a type or class in `folder`, and returns it as loaded from there in float32."""
    kind = class_of(kind) if isinstance(kind, str) else kind
    try:
        models = (_built(kind, config) for config in _tiny_configs(kind))
        model = next(models)
        model = model if _fits_together(model) else next(filter(_fits_together, models), model)
        model.save_pretrained(folder)
        if hasattr(model, "load_speakers"):  # Loading needs this file, and saving does not write it.
            torch.save({}, folder / "spk_dict.pt")
        return kind.from_pretrained(folder, dtype=torch.float32).eval()
    except Exception as error:
        raise DoesNotShrink(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}") from error


def _fits_together(model):
    """Some widths are fixed in code. Where a picture is all that a model needs, running it shows that."""
    if model.main_input_name != "pixel_values" or {"input_ids", "grid_thw"} & {
        *inspect.signature(model.forward).parameters
    }:
        return True
    side = getattr(getattr(model.config, "vision_config", model.config), "image_size", None)
    side = side if _is_count(side) else 224
    try:
        with torch.no_grad():
            model(pixel_values=torch.rand(1, getattr(model.config, "num_channels", 3), side, side))
    except Exception as error:
        return not isinstance(error, RuntimeError)
    return True


def _built(kind, config):
    """Every weight gets values of its own, at a scale that keeps the activations near 1."""
    torch.manual_seed(0)
    model = kind._from_config(config, dtype=torch.float32).eval()
    for name, each in model.state_dict(keep_vars=True).items():
        is_parameter = isinstance(each, torch.nn.Parameter)
        if not isinstance(each, torch.Tensor) or not each.is_floating_point() or not each.numel():
            continue
        values = each.data
        if sum(size > 1 for size in each.shape) > 1 and (is_parameter or not values.any()):
            inputs = each.shape[-1] if each.ndim == 3 and "expert" in name else each[0].numel()
            values.normal_(0, 0.7 * max(inputs, 4) ** -0.5)
        elif is_parameter or (each.ndim and re.search(r"running_|bias$", name)):
            values.copy_(values.nan_to_num(0, 0, 0).clamp(-10, 10) + 0.2 * torch.rand_like(values) - 0.1)
    for each in model.modules():  # A few loaders zero this row, which docs/any-model.md lists as a limit.
        if isinstance(each, torch.nn.Embedding) and each.padding_idx is not None:
            each.weight.data[each.padding_idx : each.padding_idx + 1] = 0
    return model


def _tiny_configs(kind):
    """The least changed one that is small, or else the smallest that can be built; then the least changed of all."""
    full = json.loads(json.dumps(kind.config_class().to_dict()))
    failure, source = None, inspect.getsource(inspect.getmodule(kind))
    for shallow in (True, False):
        built, factor = [], 1
        while factor <= 64:
            try:
                described = _shrunk(full, factor, shallow, {})
                _join_sections(described, '"mrope_section"' in source)
                config = kind.config_class.from_dict(described)
                with torch.device("meta"):
                    count = sum(each.numel() for each in kind._from_config(copy.deepcopy(config)).parameters())
            except Exception as error:
                failure, count = failure or error, 0
            built += [(count, factor, config)] if count else []
            if count and (count <= SMALL or (count < 8 * SMALL and _narrowest(full) < 32 * factor)):
                break
            factor *= 4 if count > 16 * SMALL and _narrowest(full) >= 64 * factor else 2
        if fitting := [config for count, _, config in built if count <= LARGEST]:
            return [min(built)[2], fitting[0]]
        failure = ValueError(f"it keeps {min(built)[0]:,} parameters") if built else failure
    raise failure


def _narrowest(section):
    own = [section[key] for key in MAIN_WIDTHS if _is_count(section.get(key)) and any(map(HEADS.match, section))]
    return min([*own, *(_narrowest(each) for each in section.values() if isinstance(each, dict)), 1 << 20])


def _is_count(value):
    return type(value) is int and value > 0


def _each(change, value):
    if isinstance(value, list):
        return [_each(change, each) for each in value]
    return change(value) if type(value) is int else value


def _shrunk(full, factor, shallow, tokens):
    """`tokens` maps the special ids that no longer fit, alike in every section."""
    section = {}
    for key, value in full.items():
        if value is None:
            section[key] = UNSET.get(key)
        elif isinstance(value, dict) and value.get("model_type") == "timm_backbone":
            stages = {"out_indices": value.get("out_indices") or value.get("_out_indices") or [4]}
            section[key] = {"model_type": "resnet", "hidden_sizes": [16, 32, 48, 64], "depths": [1] * 4, **stages}
        elif key in EMPTY:
            section[key] = value or EMPTY[key]
        elif key in ("width_coefficient", "depth_coefficient"):
            section[key] = value / factor
        elif isinstance(value, dict) and not re.search("label|rope", key):
            section[key] = _shrunk(value, factor, shallow, tokens)
        else:
            section[key] = _each(lambda size, key=key: _size(key, size, factor, tokens), value)
    _fit_heads(section, full)
    if section.get("head_dim", 0) is None and {"hidden_size", "num_attention_heads"} <= section.keys():
        section["head_dim"] = section["hidden_size"] // section["num_attention_heads"]
    if section.get("sliding_window", 0) is None and "sliding_attention" in (section.get("layer_types") or ()):
        section["sliding_window"] = 32
    for key, kind in (("layer_types", "full_attention"), ("mlp_layer_types", "sparse")):
        if section.get(key, 0) is None and _is_count(section.get("num_hidden_layers")):
            section[key] = [kind] * section["num_hidden_layers"]
    if shallow:
        _keep_few_patches(section)
        _keep_few_layers(section)
    return section


def _join_sections(config, has_rotary_sections):
    """Default configs were not always written to fit together."""
    text = config.get("text_config") or config
    if "image_grid_pinpoints" in config:
        side = config["vision_config"]["image_size"]
        config["image_grid_pinpoints"] = [[side, 2 * side], [2 * side, side]]
    for section in (config, config.get("vision_config") or {}):
        if "pixel_shuffle_ratio" in section:
            section["intermediate_size"] = int(section["hidden_size"] / section["pixel_shuffle_ratio"] ** 2)
            section["vision_output_dim"] = section["projector_output_dim"]
        if "intermediate_layers_indices" in section:
            section["vision_output_dim"] = section["hidden_size"] * (1 + len(section["intermediate_layers_indices"]))
    for name, tower in config.items():
        if isinstance(tower, dict) and text is not config and re.search("vision|audio", name) and "hidden_size" in text:
            keys = (*TO_THE_TEXT, "hidden_size") if {"embed_dim", "spatial_merge_size"} <= tower.keys() else TO_THE_TEXT
            tower |= {key: text["hidden_size"] for key in keys if key in tower}
        elif isinstance(tower, dict) and "text_config" in tower:
            _join_sections(tower, has_rotary_sections)
    rope = text.get("rope_parameters") or {}
    if text.get("model_type") in transformers.CONFIG_MAPPING:
        own = getattr(transformers.CONFIG_MAPPING[text["model_type"]], "ignore_keys_at_rope_validation", None)
        has_rotary_sections |= "mrope_section" in (own or ())
    if (has_rotary_sections or "mrope_section" in rope) and "rope_theta" in rope and "num_attention_heads" in text:
        size = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
        pairs = int(size * rope.get("partial_rotary_factor", 1)) // 2
        if sum(rope.get("mrope_section") or ()) != pairs:
            rope["mrope_section"] = [pairs // 3, pairs // 3, pairs - 2 * (pairs // 3)]


def _size(key, size, factor, tokens):
    if re.search(r"token_(ids?|index)$|(pad|bos|eos|start|end|newline|patch)_id$|suppress_tokens", key):
        return size if size < VOCABULARY - 64 else tokens.setdefault(size, VOCABULARY - 2 - len(tokens) % 62)
    if re.search(r"vocab_size|_vocab$", key):
        return min(size, VOCABULARY)
    if EXPERT_COUNT.match(key) or EXPERTS_CHOSEN.match(key):
        return min(size, EXPERTS if EXPERT_COUNT.match(key) else 2)
    if WIDTH.search(key) and not NO_WIDTH.search(key) and size >= 16:
        narrow = (
            size // factor
            if size % (4 * factor) == 0 or (size % factor == 0 and size < 10 * factor)
            else 4 * -(size // (-4 * factor))
        )
        return min(narrow, 96) if INNER.search(key) else narrow
    return min(size, AT_MOST.get(key, size))


def _fit_heads(section, full):
    """Heads keep their size where they can, as rotary sections and the like depend on it."""
    main = next((key for key in MAIN_WIDTHS if _is_count(full.get(key))), None)
    if main is None:
        return
    old, new = full[main], section[main]
    for key in (key for key in full if HEADS.match(key) and _is_count(full[key]) and old != new):
        size = old // full[key]
        fitting = (count for count in (2, 3, 1) if new % (4 * count) == 0)
        heads = section[key] = new // size if size and old % full[key] == new % size == 0 else next(fitting, 1)
        if _is_count(full.get("head_dim")) and full["head_dim"] != size:  # The width does not depend on them.
            heads = section[key] = 2
        for name in ("head_dim", "d_kv", "d_head", "kv_channels", "attention_head_size"):
            if full.get(name) == size:
                section[name] = new // heads
        for name in (name for name in full if KEY_HEADS.match(name) and _is_count(full[name])):
            section[name] = heads if full[name] == full[key] else heads // 2 if heads % 2 == 0 else 1
        if _is_count(full.get("rotary_dim")) and new // heads < size:
            section["rotary_dim"] = max(2, full["rotary_dim"] * (new // heads) // size // 2 * 2)
    _fit_recurrent_heads(section, full, old, new)


def _fit_recurrent_heads(section, full, old, new):
    for key in ("mamba_n_heads", "mamba_num_heads", "linear_num_key_heads", "linear_num_heads", "index_n_heads"):
        if _is_count(full.get(key)):
            section[key] = max(1, full[key] * new // old)
    if _is_count(section.get("linear_num_key_heads")):
        section["linear_num_value_heads"] = (
            section["linear_num_key_heads"] * full["linear_num_value_heads"] // full["linear_num_key_heads"]
        )
    for key in ("n_groups", "mamba_n_groups") if old != new else ():
        if key in full:
            section[key] = 1
    if "expand" in full and _is_count(full.get("num_heads")) and _is_count(full.get("head_dim")):
        section["num_heads"] = max(1, full["expand"] * new // section["head_dim"])


def _keep_few_patches(section):
    side, patch = section.get("image_size"), section.get("patch_size")
    if "scaled_images_ratios" in section:
        section["patch_size"] = section["patch_model_config"]["image_size"]
    if "backbone_feature_sizes" in section:
        section["backbone_feature_sizes"] = [[32, 32], [16, 16], [8, 8]]
    if isinstance(side, list) and min(side) > 400:
        section["image_size"] = [128 * each // min(side) for each in side]
    if _is_count(side) and _is_count(patch) and patch >= 8 and "depths" not in section:
        section["image_size"] = 8 * patch if side > 6 * patch else side
        if "image_embedding_size" in section:
            section["image_embedding_size"] = section["image_size"] // patch


def _keep_few_layers(section):
    """One layer of each kind, and those that other settings point at."""
    for key in ("depths", "num_blocks", "stage_num_blocks"):
        if isinstance(section.get(key), list):
            section[key] = _each(lambda depth: min(depth, 2 if "window_size" in section else 1), section[key])
    if "attention_types" in section:
        section["attention_types"] = [[kinds, 1] for kinds, _ in section["attention_types"]]
    depths = {
        key: value
        for key, value in section.items()
        if DEPTH.search(key) and "feat_ext" not in key and _is_count(value) and value > 2
    }
    depth = depths.get("num_hidden_layers") or len(section.get("layers_block_type") or ()) or max([0, *depths.values()])
    if not depth:
        return
    lists = [key for key, value in section.items() if isinstance(value, list) and len(value) == depth]
    if any(re.search("conv_|ratios|sizes|depths", key) for key in lists) and depth <= 8:
        return
    numbers = [key for key in section if LAYER_NUMBERS.search(key) and "token" not in key and key not in depths]
    own = {int(layer): settings for layer, settings in (section.get("per_layer_config") or {}).items()}
    telling = [section[key] for key in lists if key not in numbers]
    kinds = [json.dumps([own.get(layer), *(each[layer] for each in telling)]) for layer in range(depth)]
    kept = set(sorted({kinds.index(kind) for kind in kinds})[:5])
    for key in (key for key in numbers if key not in lists):
        kept.update(n for n in (section[key] if isinstance(section[key], list) else [])[:4] if _is_count(n))
    kept = sorted({min(layer, depth - 1) for layer in kept} | ({0, 1} if len(kept) < 2 else set()))

    def renumbered(layer):
        if layer < 0:
            return max(layer, -len(kept))
        return len(kept) if layer >= depth else max(sum(each <= layer for each in kept) - 1, 0)

    section |= {key: [section[key][layer] for layer in kept] for key in lists}
    section |= {key: len(kept) if value == depth else 2 for key, value in depths.items()}
    if own:
        section["per_layer_config"] = {place: own[layer] for place, layer in enumerate(kept) if layer in own}
    for key in numbers:
        section[key] = _each(renumbered, section[key][: len(kept)] if isinstance(section[key], list) else section[key])
    for key in ("stage_names", "out_features") if "out_indices" in numbers else ():
        section.pop(key, None)
