"""The source of each entry in cases.yaml, with logits from outside."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

import weightsmith

GOLDEN = Path(__file__).parents[2] / "golden"
WIDE = {
    "hidden_size": 192,
    "intermediate_size": 128,
    "moe_intermediate_size": 64,
    "shared_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
    "moe_shared_expert_intermediate_size": 64,
}


def config_of(entry: dict) -> dict:
    config = json.loads((GOLDEN / entry["case"] / "source/config.json").read_text())
    wider = {key: size for key, size in WIDE.items() if entry.get("wide") and config.get(key)}
    return {key: value for key, value in (config | wider | entry.get("config", {})).items() if value != "absent"}


def source_of(entry: dict, scratch: Path) -> tuple[Path, np.ndarray, np.ndarray]:
    """The folder, token ids, and their logits."""
    if not entry.keys() & {"wide", "config"}:
        expected = load_file(GOLDEN / entry["case"] / "expected.safetensors")
        return GOLDEN / entry["case"] / "source", expected["input_ids"][0], expected["logits"][0]
    config = config_of(entry)
    (scratch / "config.json").write_text(json.dumps(config))
    source = weightsmith.synth(scratch / "config.json", scratch / "source").out
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = getattr(transformers, config["architectures"][0])
    model = kind.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    ids = np.random.default_rng(0).integers(3, config["vocab_size"], 30)
    with torch.no_grad():
        return source, ids, model(torch.from_numpy(ids)[None], use_cache=False).logits[0].numpy()
