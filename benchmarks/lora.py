"""Times a rank-16 merge of every linear layer at 1.1B against peft's load, merge and save."""

import json
import sys

import numpy as np
from convert import LLAMA
from harness import WEIGHTSMITH, compare, judge, measure, reading, remove, report, scratch, synth
from safetensors import safe_open
from safetensors.numpy import save_file

RANK = 16
BY_PEFT = """
import sys
from peft import PeftModel
from transformers import AutoModelForCausalLM
base, adapter, out = sys.argv[1:]
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype="auto"), adapter)
model.merge_and_unload().save_pretrained(out)
"""


def random_adapter(base, folder, dora=False):
    shapes, tensors, random = {}, {}, np.random.default_rng(0)
    for file in base.glob("*.safetensors"):
        with safe_open(file, "numpy") as stored:
            names = [name for name in list(stored.keys()) if name.endswith("_proj.weight")]
            shapes |= {name.removesuffix(".weight"): stored.get_slice(name).get_shape() for name in names}
    for module, (outputs, inputs) in sorted(shapes.items()):
        parts = {"lora_A.weight": (RANK, inputs), "lora_B.weight": (outputs, RANK)}
        for part, shape in (parts | ({"lora_magnitude_vector": (outputs,)} if dora else {})).items():
            tensors[f"base_model.model.{module}.{part}"] = 0.02 * random.standard_normal(shape, np.float32)
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "use_dora": dora}
    settings["target_modules"] = sorted({module.rpartition(".")[2] for module in shapes})
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"base_model_name_or_path": str(base)}))
    return folder


def main():
    with scratch() as work:
        base, out = synth(LLAMA, work / "base"), work / "out"
        lora, dora = random_adapter(base, work / "lora"), random_adapter(base, work / "dora", dora=True)
        measure(reading(base))
        print(f"A rank-{RANK} adapter on every linear layer of a 1.1B model in bfloat16")
        commands = {
            "peft": [sys.executable, "-c", BY_PEFT, base, lora, out],
            "merge": [*WEIGHTSMITH, "convert", lora, out, "--to", "hf"],
            "merge, to vllm on 2 ranks": [*WEIGHTSMITH, "convert", lora, out, "--to", "vllm", "--tp", "2"],
            "merge of DoRA": [*WEIGHTSMITH, "convert", dora, out, "--to", "hf"],
            "no adapter": [*WEIGHTSMITH, "convert", base, out, "--to", "hf"],
        }
        found = compare(commands, repeats=3, before=lambda _: remove(out))
        judge("merge / peft", found["merge"].seconds / found["peft"].seconds, 0.4)
        judge("memory", found["merge"].mebibytes, 300, "MiB")
        report("merge / no adapter", found["merge"].seconds / found["no adapter"].seconds)


if __name__ == "__main__":
    main()
