"""Makes a golden case from a small config, with transformers alone: make_golden_case.py CONFIG.json CASE_FOLDER"""

import json
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file


def make_case(config_file, case):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(config_file)
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **eager)
    with torch.no_grad():  # Fresh norms and biases are constant, which would hide mistakes in them.
        for name, parameter in model.named_parameters():
            spread = parameter.shape[-1] ** -0.5 if parameter.ndim > 1 else 0.2
            parameter.normal_(parameter.mean().item() if "norm" in name else 0, spread)
    model.save_pretrained(case / "source")

    model = transformers.AutoModelForCausalLM.from_pretrained(case / "source", dtype=torch.float32, **eager)
    expected = {"input_ids": torch.randint(config.vocab_size, (2, 24))}
    for i, layer in enumerate(model.base_model.layers):
        layer.register_forward_hook(lambda _, __, state, i=i: expected.update({f"hidden.{i}": state.clone()}))
    with torch.no_grad():
        expected["logits"] = model(expected["input_ids"]).logits
    oracle = f"transformers {transformers.__version__}, {type(model).__name__}, float32, eager"
    save_file(expected, case / "expected.safetensors", {"oracle": oracle})
    (case / "about.json").write_text(json.dumps({"oracle": oracle, "patches": []}, indent=2) + "\n")


if __name__ == "__main__":
    make_case(sys.argv[1], Path(sys.argv[2]))
