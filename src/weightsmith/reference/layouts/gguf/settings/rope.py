"""What llama.cpp makes of the RoPE keys and tensors, as transformers' `rope_parameters`."""

import math
from typing import Any

from weightsmith.reference.layouts.gguf.settings.keys import F32, STRING, U32, Keys, UnusableKey
from weightsmith.reference.storage import read_tensor

DIVISORS, SHORT, LONG = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
BASE, SLIDING_BASE, WIDTH = "rope.freq_base", "rope.freq_base_swa", "rope.dimension_count"
KIND, FACTOR, AMPLITUDE = "rope.scaling.type", "rope.scaling.factor", "rope.scaling.attn_factor"
ORIGINAL, LOG_MULTIPLIER = "rope.scaling.original_context_length", "rope.scaling.yarn_log_multiplier"
BETAS = {"rope.scaling.yarn_beta_fast": 32.0, "rope.scaling.yarn_beta_slow": 1.0}
_KINDS = ("none", "linear", "yarn", "longrope")


def rope(keys: Keys, width: int, tensors: tuple[str, ...] = (), listed: int = 0) -> dict[str, Any]:
    """`tensors` are those that the architecture reads. Each has `listed` divisors, if not one for each pair."""
    longest, kind = keys.get("context_length", U32), keys.get(KIND, STRING, "linear")
    if kind not in _KINDS:
        keys.refuse(KIND, f"is {kind!r:.40}, and llama.cpp knows {', '.join(_KINDS)}")
    factor = keys.get(FACTOR, F32, keys.get("rope.scale_linear", F32, 1.0)) or 1.0
    factor, amplitude = 1.0 if kind == "none" else factor, keys.positive(AMPLITUDE, 1.0)
    original = keys.get(ORIGINAL, U32, longest) or longest
    found = {"rope_theta": keys.positive(BASE, 10000.0), "rope_type": "default"}
    held = {name: _divisors(keys, name, listed or width // 2) for name in _held(keys, tensors)}
    if kind == "yarn" and factor != 1:
        if held:
            keys.refuse(KIND, f"is yarn, and the file also has {next(iter(held))}, which no model has together")
        for name, usual in BETAS.items():  # Most architectures have these built in, so only others are remarked on.
            if (entry := keys.metadata.get(keys.whole(name))) and entry.value == usual:
                keys.taken[keys.whole(name)] = usual
        scaling = {"rope_type": "yarn", "factor": factor, "attention_factor": amplitude * gain(factor, 1)}
        return found | scaling | {"original_max_position_embeddings": original}
    if not held and amplitude == 1:
        return found | ({"rope_type": "linear", "factor": factor} if factor != 1 else {})
    # Any divisors and any amplitude can be written as LongRoPE.
    spans = {"short_factor": held.get(DIVISORS, held.get(SHORT)), "long_factor": held.get(DIVISORS, held.get(LONG))}
    lists = {span: [factor * each for each in own or [1.0] * width][: width // 2] for span, own in spans.items()}
    if lists["short_factor"] == lists["long_factor"]:
        original = longest
    else:
        keys.warnings.append(
            f"llama.cpp takes {LONG} whenever more than {original} positions are allocated, however short the input."
        )
    scaling = {"rope_type": "longrope", "factor": longest / original, "attention_factor": amplitude}
    return found | scaling | lists | {"original_max_position_embeddings": original}


def by_kind(keys: Keys) -> tuple[str, ...]:
    """The tensors of Llama and its like."""
    return (SHORT, LONG) if keys.get(KIND, STRING, "linear") == "longrope" else (DIVISORS,)


def gain(factor: float, strength: float) -> float:
    """YaRN's."""
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def _held(keys: Keys, read: tuple[str, ...]) -> list[str]:
    held = [name for name in (DIVISORS, SHORT, LONG) if name in keys.checkpoint.tensors]
    for name in held:
        if name not in read:
            raise UnusableKey(keys.checkpoint.location, name, "is not read with these keys, so llama.cpp refuses it")
    return held


def _divisors(keys: Keys, name: str, count: int) -> list[float]:
    tensor = keys.checkpoint.tensors[name]
    if (tensor.dtype, tensor.shape) != ("F32", (count,)):
        found = f"is {tensor.dtype} {list(tensor.shape)}, and llama.cpp wants F32 [{count}]"
        raise UnusableKey(keys.checkpoint.location, name, found)
    values: list[float] = read_tensor(tensor).tolist()
    if not all(0 < each < math.inf for each in values):
        raise UnusableKey(keys.checkpoint.location, name, "holds a divisor that is not positive and finite")
    return values
