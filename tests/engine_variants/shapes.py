"""A variant's tensor names and shapes: what transformers saves, and the draft layers that it does not know."""

import json
import re
import tempfile
from pathlib import Path

import transformers
from safetensors import safe_open


def shapes_of(variant):
    config = variant.full_config()
    config.pop("quantization_config", None)
    text = config.get("text_config", config)
    # Without shared experts, transformers still saves their matrices, with no elements.
    shapes = {published(name): shape for name, shape in saved_shapes(config).items() if all(shape)}
    shapes |= draft_shapes(shapes, text)
    return with_packed_experts(shapes, text, variant.experts) if variant.experts else shapes


def published(name):
    """transformers drops a level from the names of Gemma 3's tower, and vLLM wants it."""
    return re.sub(r"^vision_tower\.(?=embeddings|encoder|head|post_layernorm)", "vision_tower.vision_model.", name)


def saved_shapes(config):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        model = getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained(scratch))
        model.save_pretrained(scratch)
        with safe_open(Path(scratch, "model.safetensors"), "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def draft_shapes(shapes, text):
    """A draft layer is shaped like the model's last layer."""
    kind = text["model_type"]
    count = text.get("num_nextn_predict_layers", text.get("mtp_num_hidden_layers", int(kind == "qwen3_next")))
    if not count:
        return {}
    layers, width, vocabulary = text["num_hidden_layers"], text["hidden_size"], text["vocab_size"]
    last = f".layers.{layers - 1}."
    block = {name.partition(last)[2]: shape for name, shape in shapes.items() if last in name}
    if kind.startswith("qwen"):
        norms = {f"mtp.{name}.weight": [width] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
        blocks = {f"mtp.layers.{i}.{name}": shape for i in range(count) for name, shape in block.items()}
        return norms | blocks | {"mtp.fc.weight": [width, 2 * width]}
    block |= {f"{name}.weight": [width] for name in ("enorm", "hnorm", "shared_head.norm")}
    block |= {f"{name}.weight": [vocabulary, width] for name in ("embed_tokens", "shared_head.head")}
    block["eh_proj.weight"] = [width, 2 * width]
    return {f"model.layers.{layers + i}.{name}": shape for i in range(count) for name, shape in block.items()}


def with_packed_experts(shapes, text, spelling):
    count = text.get("num_experts") or text["num_local_experts"]
    width, inner = text["hidden_size"], text["moe_intermediate_size"]
    order = -1 if spelling == "input-major" else 1
    result = {name: shape for name, shape in shapes.items() if ".experts." not in name}
    for block in {name.partition(".experts.")[0] for name in shapes.keys() - result.keys()}:
        result[f"{block}.experts.gate_up_proj"] = [count, *[2 * inner, width][::order]]
        result[f"{block}.experts.down_proj"] = [count, *[width, inner][::order]]
    return result
