"""Real mlx-lm."""

import contextlib
import io
import shutil
from pathlib import Path

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm import utils
from mlx_lm.generate import generate_step
from mlx_lm.models.switch_layers import SwitchLinear


def logits(folder: Path, ids: np.ndarray) -> np.ndarray:
    """In float32, as bfloat16 arithmetic alone moves them by 0.1."""
    model, _ = utils.load_model(folder)
    model.set_dtype(mx.float32)
    return np.array(model(mx.array([ids.tolist()]))[0])


def generates(folder: Path, ids: np.ndarray) -> bool:
    """Whether a few steps give finite numbers, in the folder's own dtypes and with a cache."""
    model, _ = utils.load_model(folder)
    if any(isinstance(module, SwitchLinear) for module in model.modules()):
        model.set_dtype(mx.float32)  # On a CPU, MLX multiplies plain experts in no other.
    steps = generate_step(mx.array(ids.tolist()), model, max_tokens=3)
    return all(mx.isfinite(scores).all().item() for _, scores in steps)


def convert(source: Path, out: Path, bits: int) -> Path:
    """`mlx_lm.convert`, whose steps are taken one by one for a source with no tokenizer that transformers loads."""
    with contextlib.redirect_stdout(io.StringIO()):
        if (source / "tokenizer.json").exists() or (source / "tokenizer.model").exists():
            mlx_lm.convert(str(source), str(out), quantize=bool(bits), q_bits=bits or None)
            return out
        model, config = utils.load_model(source)
        if bits:
            model, config = utils.quantize_model(model, config, None, bits)
        utils.save_model(out, model)
        utils.save_config(config, out / "config.json")
    for file in source.glob("tokenizer*"):
        shutil.copyfile(file, out / file.name)
    return out


def answer(folder: Path, prompt: str) -> str:
    """In the folder's own dtype, with its tokenizer, template and cache."""
    model, tokenizer = mlx_lm.load(str(folder))
    ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    return mlx_lm.generate(model, tokenizer, ids, max_tokens=8)
