"""Trains a LoRA on SmolLM2, then merges it, takes it straight to GGUF, and judges peft's own merge.

Usage: lora_check.py [FOLDER]. The adapter is kept in FOLDER, and one that is there already is used as it is.
"""

import subprocess
import sys
from pathlib import Path

import torch
from harness import WEIGHTSMITH, scratch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What does a weightsmith do?"}]
ANSWER = "It hammers checkpoints into shape."
STEPS = 12


def prompt(tokenizer):
    return tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")["input_ids"]


def train(folder):
    torch.manual_seed(0)
    tokenizer, base = AutoTokenizer.from_pretrained(BASE), AutoModelForCausalLM.from_pretrained(BASE, dtype="float32")
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"))
    asked, answer = prompt(tokenizer), tokenizer(ANSWER + tokenizer.eos_token, return_tensors="pt")["input_ids"]
    tokens, labels = torch.cat([asked, answer], 1), torch.cat([torch.full_like(asked, -100), answer], 1)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    for step in range(STEPS):
        loss = model(input_ids=tokens, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def merge_with_peft(adapter, out):
    base = AutoModelForCausalLM.from_pretrained(BASE, dtype="auto")
    PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(out)
    AutoTokenizer.from_pretrained(adapter).save_pretrained(out)


def answer_of(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    asked = prompt(tokenizer)
    tokens = model.generate(asked, max_new_tokens=16, do_sample=False)
    return tokenizer.decode(tokens[0, asked.shape[1] :], skip_special_tokens=True)


def exits_with(code, *arguments):
    print("\n$ weightsmith", *arguments, flush=True)
    return subprocess.run([*WEIGHTSMITH, *arguments]).returncode == code


def main():
    with scratch() as work:
        adapter = Path(sys.argv[1]) if sys.argv[1:] else work / "adapter"
        if not (adapter / "adapter_config.json").exists():
            train(adapter)
        merge_with_peft(adapter, work / "by-peft")
        checks = {
            "our merge verifies": exits_with(0, "convert", adapter, work / "merged", "--to", "hf", "--verify"),
            "it gives the trained answer": (work / "merged").exists() and answer_of(work / "merged") == ANSWER,
            "GGUF verifies": exits_with(0, "convert", adapter, work / "merged.gguf", "--verify"),
            "q8_0 verifies": exits_with(0, "convert", adapter, work / "q8.gguf", "--quantize", "q8_0", "--verify"),
            "peft's merge passes": exits_with(0, "verify", work / "by-peft", "--source", adapter),
            "the base fails": exits_with(1, "verify", BASE, "--source", adapter),
        }
    for check, holds in checks.items():
        print(f"{check}: {'yes' if holds else 'NO'}")
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main())
