"""Compares what two configs compute, where one was read from a file's keys, and names the key that is to blame."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from weightsmith.reference.layouts.gguf.settings import rope
from weightsmith.reference.layouts.gguf.settings.common import PATTERN, WINDOW
from weightsmith.reference.layouts.gguf.settings.keys import shown
from weightsmith.verification.config_keys import is_set_aside
from weightsmith.verification.metadata.effects import Effects, Turning

_CLOSE = 1e-5
"""Keys are float32, and tables of divisors were computed in it."""
_PASSED_OVER = re.compile(
    "|".join(
        (
            # Compared layer by layer, by their effect.
            r"rope_(scaling|parameters|theta|local_theta).*|partial_rotary_factors?|yarn_only_types.*",
            r"original_max_position_embeddings|_?sliding_window(_pattern)?|use_sliding_window|max_window_layers",
            r"layer_types|attention_window_size|full_attention_(idx|interval)|max_position_embeddings",
            # The tensors show these, or they follow from others.
            r"attention_other_setting\..*|num_sliding_attention_heads|qk_head_dim|mamba_step",
            r"num_nextn_predict_layers|mtp_num_hidden_layers|num_mtp_layers",
            # Not read by a forward pass on text.
            r".*_token_id|.*_pdrop|router_(aux_loss_coef|jitter_noise)|output_.*|return_dict|id2label|label2id",
            r"architectures|model_type|problem_type|chunk_size_feed_forward|dual_chunk_attention_config\..*",
        )
    )
)
_ALIASES = {
    "n_routed_experts": "moe_num_experts",
    "moe_top_k": "num_experts_per_tok",
    "share_expert_dims": "share_expert_dim",
    "num_key_value_heads": "num_attention_groups",
    "head_dim": "hidden_size_per_head",
}


@dataclass(frozen=True)
class Departure:
    setting: str
    """As transformers spells it."""
    found: Any
    wanted: Any
    name: str = ""
    """The key, less its architecture, or the tensor, where that does not follow from `setting`."""
    clause: str = ""
    """On the source, where its value alone would not say enough."""


def differences(own: Effects, theirs: Effects, attending: Sequence[int]) -> Iterator[Departure]:
    for setting, found in own.used.items():
        wanted = theirs.used.get(setting, found)
        inert = is_set_aside(setting) or _PASSED_OVER.fullmatch(setting) or _has_no_effect(setting, own)
        if not inert and not _same(found, wanted):
            yield Departure(setting, found, wanted)
    if own.used["num_hidden_layers"] != theirs.used["num_hidden_layers"]:
        return
    linear = [[each.kind(layer) == "linear_attention" for layer in attending] for each in (own, theirs)]
    if linear[0] != linear[1]:
        yield Departure("layer_types", own.used.get("layer_types"), theirs.used.get("layer_types"))
    yield from _reach(own, theirs, attending)
    for ours, other in dict.fromkeys((own.turning(layer), theirs.turning(layer)) for layer in attending):
        if ours.sliding == other.sliding or (not any(map(own.window, attending)) and not other.sliding):
            yield from _turnings(own, ours, other)


def spellings(setting: str) -> tuple[str, ...]:
    return (setting, _ALIASES.get(setting, setting))


def _has_no_effect(setting: str, own: Effects) -> bool:
    """A head of its own is compared as a weight. So is a dense MLP, where there is one."""
    if setting == "tie_word_embeddings":
        return not own.used[setting]
    dense = own.used.get("first_k_dense_replace") or own.used.get("moe_layers_enum")
    return setting == "intermediate_size" and "moe_intermediate_size" in own.used and not dense


def _reach(own: Effects, theirs: Effects, attending: Sequence[int]) -> Iterator[Departure]:
    """The context and the windows. A file may stop at a window that llama.cpp lacks."""
    longest, original = (each.used.get("max_position_embeddings") or math.inf for each in (own, theirs))
    ours, other = (
        [size if (size := each.window(layer)) and size < longest else None for layer in attending]
        for each in (own, theirs)
    )
    narrowest = min(filter(None, map(theirs.window, attending)), default=None)
    at_the_window = narrowest and not any(ours) and narrowest - 1 <= longest <= narrowest
    if original not in (math.inf, longest) and not at_the_window:
        yield Departure("max_position_embeddings", longest, original)
    if ours == other:
        return
    sizes = [next(filter(None, each), None) for each in (ours, other)]
    if None not in sizes and sizes[0] == sizes[1]:
        yield Departure("layer_types", own.used.get("layer_types"), theirs.used.get("layer_types"), name=PATTERN)
    else:
        yield Departure("sliding_window", sizes[0], sizes[1], name=WINDOW)


def _turnings(own: Effects, ours: Turning, other: Turning) -> Iterator[Departure]:
    if not _same(ours.base, other.base):
        apart = ours.sliding and isinstance(own.values["rope_theta"], list)
        setting = "rope_theta of the sliding layers" if apart else "rope_theta"
        yield Departure(setting, ours.base, other.base, rope.SLIDING_BASE if apart else rope.BASE)
    if ours.width != other.width:
        yield Departure("number of channels that RoPE turns", ours.width, other.width, rope.WIDTH)
        return
    found, wanted = ours.parameters, other.parameters
    (frequencies, amplitude), (right, right_amplitude) = (each.at(other, own.config) for each in (ours, other))
    long = [each.at(other, own.config, long=True)[0] for each in (ours, other)]
    for name, pair in ((rope.SHORT, (frequencies, right)), (rope.LONG, long)):
        if not torch.allclose(pair[0], pair[1], rtol=_CLOSE, atol=0):
            ratio = pair[0] / pair[1]
            worst = int(ratio.log().abs().argmax())
            clause = (
                f"RoPE's pair {worst} then turns {float(ratio[worst]):.4g} times as fast as under the source's "
                f"rope_scaling, which is {shown(wanted) if wanted else 'not set'}"
            )
            yield Departure("rope_scaling", found or None, wanted or None, _scaled_by(ours, other, name), clause)
            return
    if not _same(amplitude, right_amplitude):
        name = rope.LOG_MULTIPLIER if wanted.get("mscale_all_dim") else rope.AMPLITUDE
        clause = f"RoPE's amplitude is then {amplitude:.6g}, and the source's is {right_amplitude:.6g}"
        yield Departure("rope_scaling.attention_factor", amplitude, right_amplitude, name, clause)
    further = {"llama_4_scaling_beta": "attention.temperature_scale"}
    if "qk_rope_head_dim" in own.used:  # There it also scales the scores.
        further["mscale_all_dim"] = rope.LOG_MULTIPLIER
    if wanted.get("llama_4_scaling_beta") or not long[1].equal(right):
        further["original_max_position_embeddings"] = rope.ORIGINAL
    if "mrope_section" in wanted.keys() & found.keys():
        further["mrope_section"] = "rope.dimension_sections"
    for setting, name in further.items():
        if not _same(found.get(setting), wanted.get(setting)):
            yield Departure(f"rope_scaling.{setting}", found.get(setting), wanted.get(setting), name)


def _scaled_by(ours: Turning, other: Turning, span: str) -> str:
    """The key or tensor that would have to change first."""
    found, wanted = ours.parameters, other.parameters
    if other.kind == "longrope":
        return span
    if other.kind in ("llama3", "ntk") or ours.kind == "longrope":
        return rope.FACTOR if ours.kind == "linear" else rope.DIVISORS
    if "default" not in (ours.kind, other.kind) and ours.kind != other.kind:
        return rope.KIND
    usual = {"factor": 1, "original_max_position_embeddings": other.longest, "beta_fast": 32, "beta_slow": 1}
    names = rope.FACTOR, rope.ORIGINAL, *rope.BETAS
    pairs = zip(usual.items(), names, strict=True)
    return next((name for (k, v), name in pairs if not _same(found.get(k) or v, wanted.get(k) or v)), rope.KIND)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, float) or isinstance(other, float):
        numbers = all(isinstance(each, int | float | None) for each in (one, other))
        return numbers and math.isclose(one or 0, other or 0, rel_tol=_CLOSE)
    return bool(one == other or not (one or other))
