"""A real model, with its tokenizer and template."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import engine
import torch
import transformers
from comparing import Failure, passes, same_folders, same_logits
from huggingface_hub import snapshot_download

import weightsmith

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, ANSWER = "What is the capital of France?", "Paris"


def checks() -> Iterator[tuple[str, Callable[[Path], str]]]:
    for bits in (0, 4, 8):
        yield f"SmolLM2, {bits} bits" if bits else "SmolLM2", partial(_copy, bits)


def _copy(bits: int, scratch: Path) -> str:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    ours = weightsmith.convert(source, scratch / "ours", to="mlx", quantize=f"affine{bits}" if bits else None).out
    theirs = engine.convert(source, scratch / "theirs", bits)
    results = [same_folders(ours, theirs)]
    passes(theirs, source)
    if not bits:
        ids = transformers.AutoTokenizer.from_pretrained(source)(QUESTION, return_tensors="pt").input_ids
        with torch.no_grad():
            logits = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)(ids).logits
        results.append(same_logits(engine.logits(ours, ids[0].numpy()), logits[0].numpy(), 1e-3))
    if ANSWER not in (answer := engine.answer(ours, QUESTION)):
        raise Failure(f"it answers {answer!r}")
    return ", ".join([*results, f"answers {answer!r}"])
