"""Writes checkpoints as Megatron, Meta and torchtitan do, with torch's own writers."""

import argparse
import json
import warnings
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

CASES = Path(__file__).with_name("cases")
RUNS = Path(__file__).with_name("megatron_runs")


def save_distributed(folder, tensors):
    with warnings.catch_warnings(action="ignore"):
        dcp.save(tensors, checkpoint_id=folder, no_dist=True)
    return folder


def load_distributed(folder):
    items = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    tensors = {name: torch.empty(item.size) for name, item in items.items() if hasattr(item, "size")}
    with warnings.catch_warnings(action="ignore"):
        dcp.load(tensors, checkpoint_id=folder, no_dist=True)
    return tensors


def megatron_run(name):
    """The tensors, the arguments, and what Megatron computed from them."""
    with safe_open(RUNS / f"{name}.safetensors", "pt") as file:
        args = json.loads(file.metadata()["args"])
    tensors = load_file(RUNS / f"{name}.safetensors")
    golden = {key: tensors.pop(key) for key in ("input_ids", "logits")}
    return tensors, args, golden


def save_arguments(folder, args):
    torch.save({"args": argparse.Namespace(**args), "iteration": 1}, folder / "common.pt")
    return folder


def save_megatron(folder, tensors, args):
    return save_arguments(save_distributed(folder, tensors), args)


def assert_gives_logits(folder, golden):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.atleast_2d(golden["input_ids"])).logits
    torch.testing.assert_close(logits.view_as(golden["logits"]), golden["logits"], atol=2e-5, rtol=0)
