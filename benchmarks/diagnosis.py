"""Shows that diagnosis is linear in the number of faulty layers, on a narrow Llama whose every layer has a fault.

Times are of a failing `verify`, in processor time within one process. A passing one is shown beside it.
"""

import shutil
import time

import torch
from harness import QUICK, judge, scratch, synth
from safetensors.torch import load_file, save_file

import weightsmith

DEPTHS = (20, 160) if QUICK else (40, 320)
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32", "vocab_size": 128}
LLAMA |= {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}


def interleave_q(tensors, layer, _):
    name = f"model.layers.{layer}.self_attn.q_proj.weight"
    tensors[name] = tensors[name].view(4, 2, 4, -1).transpose(1, 2).reshape(32, -1)


def exchange_with_another_layer(tensors, layer, depth):
    if layer < depth // 2:
        first, second = (f"model.layers.{at}.mlp.down_proj.weight" for at in (layer, depth - 1 - layer))
        tensors[first], tensors[second] = tensors[second], tensors[first]


def overwrite_up(tensors, layer, _):
    """No repair undoes it, so every one is tried."""
    name = f"model.layers.{layer}.mlp.up_proj.weight"
    tensors[name] = torch.randn_like(tensors[name]) * tensors[name].std()


FAULTS = (interleave_q, exchange_with_another_layer, overwrite_up)


def seconds(folder, golden, verdict):
    begin = time.process_time()
    report = weightsmith.verify(folder, golden=golden, layout="hf", device="cpu")
    if report.verdict != verdict:
        raise RuntimeError(f"{folder}: expected the verdict {verdict}, found {report.verdict}")
    return time.process_time() - begin


def costs_by_layer(work, depth):
    source, golden = synth(LLAMA | {"num_hidden_layers": depth}, work / f"source-{depth}"), work / f"golden-{depth}"
    weightsmith.record_golden(source, golden, tokens=32, oracle="reference", device="cpu")
    passing, costs = min(seconds(source, golden, "pass") for _ in range(2)), {}
    for fault in FAULTS:
        tensors, copy = load_file(source / "model.safetensors"), work / f"{fault.__name__}-{depth}"
        for layer in range(depth):
            fault(tensors, layer, depth)
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.safetensors", "weightsmith.json"))
        save_file(tensors, copy / "model.safetensors", {"format": "pt"})
        failing = min(seconds(copy, golden, "fail") for _ in range(2))
        print(f"  {fault.__name__}, {depth} layers: {failing:.2f} s; a pass takes {passing:.2f} s", flush=True)
        costs[fault] = failing / depth
    return costs


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Idle threads spin, which would count as work.
    with scratch() as work:
        few, many = (costs_by_layer(work, depth) for depth in DEPTHS)
    for fault in FAULTS:  # Quadratic work would give up to 8.
        judge(f"{fault.__name__}, a layer of {DEPTHS[1]} / a layer of {DEPTHS[0]}", many[fault] / few[fault], 1.5)


if __name__ == "__main__":
    main()
