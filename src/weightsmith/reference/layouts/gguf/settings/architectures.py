"""What each of llama.cpp's architectures reads, with its defaults, and what it has built in."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from weightsmith.reference.decoder import FULL, SLIDING
from weightsmith.reference.layouts.gguf.settings import rope
from weightsmith.reference.layouts.gguf.settings.common import (
    HEAD,
    PATTERN,
    SIGMOID,
    SOFTMAX,
    WINDOW,
    decoder,
    expert_shares,
    experts,
    head_size,
    sections,
    sliding_sizes,
    stack,
    windows,
)
from weightsmith.reference.layouts.gguf.settings.keys import BOOL, F32, U32, Keys
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.settings import REQUIRED
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class Architecture:
    read: Callable[[Keys], str | None]
    """May name the class that fits the keys, where that is not the first."""
    classes: tuple[str, ...]
    """Those whose text model it can hold."""


def _llama(keys: Keys) -> str | None:
    decoder(keys, rope.by_kind(keys))
    keys.by_tensor("attention_bias", "attn_q.bias")
    keys.by_tensor("mlp_bias", "ffn_up.bias")
    keys.config["sliding_window"] = None
    if not keys.get("expert_count", U32, 0):
        return None
    experts(keys, "num_local_experts", inner="")
    return "MixtralForCausalLM"


def _mistral3(keys: Keys) -> str | None:
    _llama(keys)
    found, beta = keys.config["rope_parameters"], keys.get("attention.temperature_scale", F32, 0.0)
    if found["rope_type"] == "yarn":
        found["beta_fast"], found["beta_slow"] = (keys.positive(name, usual) for name, usual in rope.BETAS.items())
        found["attention_factor"] /= rope.gain(found["factor"], keys.get(rope.LOG_MULTIPLIER, F32, 0.0))
    found.setdefault("original_max_position_embeddings", keys.taken[keys.whole(rope.ORIGINAL)])
    found["llama_4_scaling_beta"] = beta
    return "Ministral3ForCausalLM" if beta else None


def _granite(keys: Keys) -> None:
    _llama(keys)
    keys.take("logits_scaling", "logit_scale", F32)
    usual = {"residual": 1.0, "embedding": 1.0, "attention": keys.config["head_dim"] ** -0.5}
    for part, value in usual.items():
        name = "attention.scale" if part == "attention" else f"{part}_scale"
        keys.give(f"{part}_multiplier", keys.get(name, F32, value) or value, name)
    keys.only("rope.scaling.finetuned", BOOL, True, True)  # Here it switches RoPE on.


def _qwen(keys: Keys) -> None:
    decoder(keys)


def _qwen2_vl(keys: Keys) -> None:
    decoder(keys)
    keys.warnings.append("llama.cpp takes the norms' epsilon as 0 for qwen2vl, whatever the file says.")


def _qwen3_moe(keys: Keys) -> None:
    decoder(keys)
    experts(keys, "num_experts")
    keys.origins["num_local_experts"], keys.config["norm_topk_prob"] = keys.origins["num_experts"], True


def _with_pictures(read: Callable[[Keys], None], interleaved: bool = True) -> Callable[[Keys], None]:
    def both(keys: Keys) -> None:
        read(keys)
        sections(keys, interleaved)

    return both


def _qwen_hybrid(keys: Keys) -> None:
    decoder(keys, partial=True)
    keys.take("linear_conv_kernel_dim", "ssm.conv_kernel")
    keys.take("linear_key_head_dim", "ssm.state_size")
    keys.take("linear_num_key_heads", "ssm.group_count")
    heads = keys.take("linear_num_value_heads", "ssm.time_step_rank")
    keys.give("linear_value_head_dim", keys.get("ssm.inner_size", U32) // (heads or 1), "ssm.inner_size")
    layers, name = keys.config["num_hidden_layers"], "full_attention_interval"
    period = keys.get(name, U32, 4) or keys.refuse(name, "is 0")
    linear = _recurrent(layers, period)
    if keys.is_list("attention.recurrent_layers"):
        interval, name = name, "attention.recurrent_layers"
        linear = keys.listed(name, BOOL, keys.blocks)[:layers]
        fitting = [each for each in range(1, layers + 1) if _recurrent(layers, each) == linear]
        if fitting and period not in fitting:
            state = keys.state(keys.whole(interval))
            keys.object(interval, f"{state}; llama.cpp b9222 goes by this key alone, and the layers need {fitting[0]}")
        elif linear != _recurrent(layers, period):
            keys.warnings.append(f"only a llama.cpp that reads {keys.whole(name)} loads this file; b9222 does not.")
    keys.give("layer_types", ["linear_attention" if each else FULL for each in linear], name)


def _recurrent(layers: int, period: int) -> list[bool]:
    return [bool((layer + 1) % period) for layer in range(layers)]


def _qwen_hybrid_moe(keys: Keys) -> None:
    _qwen_hybrid(keys)
    experts(keys, "num_experts")
    usual = keys.config.get("intermediate_size", REQUIRED)
    keys.take("shared_expert_intermediate_size", "expert_shared_feed_forward_length", U32, usual)


def _gemma(keys: Keys, largest: int) -> None:
    """llama.cpp knows the 27B models, whose scores are scaled otherwise, by their `largest` number of layers."""
    decoder(keys)
    config = keys.config
    by_width = config["num_hidden_layers"] == largest
    config["query_pre_attn_scalar"] = (
        config["hidden_size"] // config["num_attention_heads"] if by_width else config["head_dim"]
    )


def _gemma2(keys: Keys) -> None:
    _gemma(keys, 46)
    windows(keys, keys.get(WINDOW, U32, 4096), 2)
    _one_base(keys)
    keys.take("attn_logit_softcapping", "attn_logit_softcapping", F32, 50.0)
    keys.take("final_logit_softcapping", "final_logit_softcapping", F32, 30.0)
    keys.config["tie_word_embeddings"] = True
    if HEAD in keys.checkpoint.tensors:
        keys.problems.append(Problem(HEAD, Mistake.UNLOADABLE, "has no place in gemma2, so llama.cpp refuses the file"))


def _gemma3(keys: Keys) -> None:
    _gemma(keys, 62)
    windows(keys, keys.get(WINDOW, U32, 0), 6)
    local = {"rope_type": "default", "rope_theta": keys.positive(rope.SLIDING_BASE, 10000.0)}
    _scaled_in_full_layers_alone(keys, keys.config["rope_parameters"])
    keys.config["rope_parameters"] = {FULL: keys.config["rope_parameters"], SLIDING: local}
    cap = keys.get("final_logit_softcapping", F32, 0.0)
    keys.give("final_logit_softcapping", cap or None, "final_logit_softcapping")


def _one_base(keys: Keys) -> None:
    base = keys.config["rope_parameters"]["rope_theta"]
    keys.only(rope.SLIDING_BASE, F32, base, base)


def _scaled_in_full_layers_alone(keys: Keys, parameters: dict[str, object]) -> None:
    if parameters["rope_type"] != "yarn":
        keys.only(rope.AMPLITUDE, F32, 1.0, 1.0)  # llama.cpp would apply it to the sliding layers too.


def _phi3(keys: Keys) -> None:
    found = decoder(keys, (rope.SHORT, rope.LONG), partial=True)
    original = "original_max_position_embeddings"
    keys.config[original] = found.get(original, keys.config["max_position_embeddings"])
    keys.get(WINDOW, U32, 0)  # llama.cpp reads it, and then does without a window.


def _gpt_oss(keys: Keys) -> None:
    decoder(keys)
    experts(keys, "num_local_experts", inner="intermediate_size")
    windows(keys, keys.get(WINDOW, U32), 2)
    _one_base(keys)
    keys.config["tie_word_embeddings"] = False


def _deepseek_experts(keys: Keys, gating: int) -> None:
    experts(keys, "n_routed_experts", groups=True)
    expert_shares(keys, "routed_scaling_factor", "norm_topk_prob")
    keys.take("n_shared_experts", "expert_shared_count")
    keys.take("first_k_dense_replace", "leading_dense_block_count", U32, 0)
    keys.only("expert_gating_func", U32, gating, SIGMOID, *([0] if gating == SIGMOID else []))


def _glm4_moe(keys: Keys) -> None:
    decoder(keys, partial=True)
    _deepseek_experts(keys, SIGMOID)
    keys.by_tensor("attention_bias", "attn_q.bias")
    if any(keys.listed("rope.dimension_sections", U32, 4, 0)):
        keys.object("rope.dimension_sections", "gives RoPE the axes of a picture, which this text model does not have")
    keys.by_tensor("use_qk_norm", "attn_q_norm.weight")


def _deepseek(keys: Keys) -> None:
    layers = stack(keys)
    if not keys.holds("exp_probs_b.bias") and keys.get("expert_gating_func", U32, SOFTMAX) != SIGMOID:
        raise InputError(f"{keys.checkpoint.location}: cannot judge it: of deepseek2, only V3's routing is bound.")
    _deepseek_experts(keys, SOFTMAX)
    if not math.isclose(keys.config["rms_norm_eps"], 1e-6, rel_tol=1e-5):
        keys.warnings.append("llama.cpp uses the file's epsilon in the latents' norms too, where the authors use 1e-6.")
    keys.only("attention.temperature_scale", F32, 0.0, 0.0)
    count = keys.give("num_attention_heads", keys.uniform("attention.head_count"), "attention.head_count")
    keys.config["num_key_value_heads"], usual = count, keys.config["hidden_size"] // (count or 1)
    is_lite = layers in (26, 27) or (layers, keys.config["vocab_size"]) == (48, 128256)  # So llama.cpp tells them.
    keys.give(
        "q_lora_rank", None if is_lite else keys.get("attention.q_lora_rank", U32) or None, "attention.q_lora_rank"
    )
    rank = keys.take("kv_lora_rank", "attention.kv_lora_rank")
    width = keys.take("qk_rope_head_dim", rope.WIDTH, U32, keys.get("attention.key_length", U32, usual))
    absorbed = "_mla" if keys.holds("attn_k_b.weight") else ""
    key_size, value_size = f"attention.key_length{absorbed}", f"attention.value_length{absorbed}"
    keys.give("qk_nope_head_dim", keys.get(key_size, U32) - width, key_size)
    keys.take("v_head_dim", value_size)
    keys.only("attention.head_count_kv", U32, count, 1 if absorbed else count)
    if absorbed:
        keys.only("attention.key_length", U32, usual, rank + width)
        keys.only("attention.value_length", U32, usual, rank)
    found = keys.config["rope_parameters"] = rope.rope(keys, width)
    if found["rope_type"] == "yarn":
        strength, factor = keys.get(rope.LOG_MULTIPLIER, F32, 0.0) * 10, found["factor"]
        found["attention_factor"] /= rope.gain(factor, 1) if strength else 1
        on_scores = found["attention_factor"] * rope.gain(factor, strength)
        found["mscale_all_dim"] = (on_scores - 1) / (0.1 * math.log(factor))


def _plamo2(keys: Keys) -> None:
    layers, config = stack(keys), keys.config
    queries = keys.listed("attention.head_count", U32, layers)
    count = keys.give("num_attention_heads", max(queries), "attention.head_count")
    if not queries[0]:
        keys.warnings.append(
            f"llama.cpp b9222 refuses a list as {keys.whole('attention.head_count')}. Write one number."
        )
    shared = keys.listed("attention.head_count_kv", U32, layers, queries)
    keys.give("num_key_value_heads", max(shared), "attention.head_count_kv")
    attends = [bool(each) for each in shared]
    if keys.give("mamba_enabled", not all(attends), "attention.head_count_kv"):
        first = attends.index(True) if any(attends) else 0
        steps = [n for n in (2 * first, 2 * first + 1) if n > 1 and attends == [i % n == first for i in range(layers)]]
        config["mamba_step"] = steps[0] if steps else keys.refuse("attention.head_count_kv", "fits no PLaMo 2")
    size = head_size(keys, "hidden_size_per_head", count)
    keys.only(rope.WIDTH, U32, size, size)
    keys.take("mamba_d_state", "ssm.state_size")
    keys.take("mamba_d_conv", "ssm.conv_kernel")
    keys.only("ssm.inner_size", U32, REQUIRED, keys.take("mamba_num_heads", "ssm.time_step_rank") * size)
    keys.only("ssm.group_count", U32, REQUIRED, 0)
    config["rope_parameters"] = rope.rope(keys, size)
    config["rope_local_theta"] = config["rope_parameters"]["rope_theta"]
    config["attention_window_size"] = config["max_position_embeddings"]


def _step35(keys: Keys) -> None:
    stack(keys)
    config, blocks = keys.config, keys.blocks
    sliding = keys.listed(PATTERN, BOOL, blocks)
    queries = keys.listed("attention.head_count", U32, blocks)
    shared = keys.listed("attention.head_count_kv", U32, blocks, queries)
    layers = list(zip(sliding, queries, shared, strict=True))
    kinds = {kind: {(q, k) for own, q, k in layers if own == kind} for kind in (False, True)}
    for place, name in enumerate(("attention.head_count", "attention.head_count_kv")):
        if any(len({counts[place] for counts in each}) > 1 for each in kinds.values()):
            keys.refuse(name, f"differs among layers that {keys.whole(PATTERN)} makes alike, as in no Step-3.5")
    full, local = (next(iter(kinds[kind] or kinds[not kind])) for kind in (False, True))
    config["attention_other_setting"] = {"num_attention_heads": local[0], "num_attention_groups": local[1]}
    keys.give("num_attention_heads", full[0], "attention.head_count")
    keys.give("num_attention_groups", full[1], "attention.head_count_kv")
    keys.origins["per_layer_config"] = keys.origins["num_attention_heads"]
    size = head_size(keys, "head_dim", queries[0])
    sliding_sizes(keys)
    _fit_the_tensors(keys, "attention.head_count", "attn_q", [count * size for count in queries])
    _fit_the_tensors(keys, "attention.head_count_kv", "attn_k", [count * size for count in shared])
    if keys.taken[keys.whole("nextn_predict_layers")] or keys.holds("attn_qkv.weight"):
        keys.warnings.append("llama.cpp b9222 cannot run a step35 file with draft layers or with attn_qkv.")
    keys.give("layer_types", [SLIDING if each else FULL for each in sliding], PATTERN)
    keys.take("sliding_window", WINDOW)
    stated = keys.get(rope.WIDTH, U32, size)
    widths = {False: stated // 2, True: keys.get(f"{rope.WIDTH}_swa", U32, stated)}
    scaling = rope.rope(keys, widths[False], rope.by_kind(keys), max(widths[each] for each in sliding) // 2)
    _scaled_in_full_layers_alone(keys, scaling)
    bases = {False: scaling.pop("rope_theta"), True: keys.positive(rope.SLIDING_BASE, 10000.0)}
    config |= {"rope_theta": [bases[each] for each in sliding], "rope_scaling": scaling, "yarn_only_types": [FULL]}
    config |= {"partial_rotary_factors": [widths[each] / size for each in sliding], "tie_word_embeddings": False}
    keys.by_tensor("use_head_wise_attn_gate", "attn_gate.weight")
    keys.by_tensor("attention_bias", "attn_q.bias")
    _step35_experts(keys)


def _fit_the_tensors(keys: Keys, name: str, module: str, rows: list[int]) -> None:
    """A config has no one setting for counts by layer, so nothing later could name the key."""
    for layer, count in enumerate(rows):
        tensor = keys.checkpoint.tensors.get(f"blk.{layer}.{module}.weight")
        if tensor and tensor.shape[1:] == (keys.config["hidden_size"],) and tensor.shape[0] != count:
            keys.refuse(name, f"{keys.state(keys.whole(name))}; that does not fit the rows of {tensor.name}")


def _step35_experts(keys: Keys) -> None:
    experts(keys, "moe_num_experts")
    expert_shares(keys, "moe_router_scaling_factor", "norm_expert_weight")
    keys.take("share_expert_dim", "expert_shared_feed_forward_length")
    keys.only("expert_gating_func", U32, SIGMOID, SIGMOID, SOFTMAX, 0)
    by_softmax = keys.get("expert_gating_func", U32, SIGMOID) == SOFTMAX
    keys.give("moe_router_activation", "softmax" if by_softmax else "sigmoid", "expert_gating_func")
    for setting, name in (("swiglu_limits", "swiglu_clamp_exp"), ("swiglu_limits_shared", "swiglu_clamp_shexp")):
        keys.give(setting, keys.listed(name, F32, keys.blocks, 0.0), name)
    routers = [f"blk.{layer}.ffn_gate_inp.weight" for layer in range(keys.blocks)]
    keys.config["moe_layers_enum"] = [layer for layer, name in enumerate(routers) if name in keys.checkpoint.tensors]
    for name in ("leading_dense_block_count", "moe_every_n_layers"):  # llama.cpp goes by the tensors.
        keys.get(name, U32, 0)


_MISTRAL = ("MistralForCausalLM", "Mistral3ForConditionalGeneration")
ARCHITECTURES = {
    "llama": Architecture(_llama, ("LlamaForCausalLM", "MixtralForCausalLM", *_MISTRAL)),
    "mistral3": Architecture(_mistral3, (*_MISTRAL, "Ministral3ForCausalLM")),
    "granite": Architecture(_granite, ("GraniteForCausalLM",)),
    "qwen2": Architecture(_qwen, ("Qwen2ForCausalLM", "MiMoForCausalLM")),
    "qwen3": Architecture(_qwen, ("Qwen3ForCausalLM",)),
    "qwen3moe": Architecture(_qwen3_moe, ("Qwen3MoeForCausalLM",)),
    "qwen2vl": Architecture(
        _with_pictures(_qwen2_vl, interleaved=False),
        ("Qwen2ForCausalLM", "Qwen2VLForConditionalGeneration", "Qwen2_5_VLForConditionalGeneration"),
    ),
    "qwen3vl": Architecture(_with_pictures(_qwen), ("Qwen3ForCausalLM", "Qwen3VLForConditionalGeneration")),
    "qwen3vlmoe": Architecture(
        _with_pictures(_qwen3_moe), ("Qwen3MoeForCausalLM", "Qwen3VLMoeForConditionalGeneration")
    ),
    "qwen3next": Architecture(_qwen_hybrid_moe, ("Qwen3NextForCausalLM",)),
    "qwen35": Architecture(_with_pictures(_qwen_hybrid), ("Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration")),
    "qwen35moe": Architecture(
        _with_pictures(_qwen_hybrid_moe), ("Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration")
    ),
    "gemma2": Architecture(_gemma2, ("Gemma2ForCausalLM",)),
    "gemma3": Architecture(_gemma3, ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration")),
    "phi3": Architecture(_phi3, ("Phi3ForCausalLM",)),
    "gpt-oss": Architecture(_gpt_oss, ("GptOssForCausalLM",)),
    "glm4moe": Architecture(_glm4_moe, ("Glm4MoeForCausalLM",)),
    "deepseek2": Architecture(_deepseek, ("DeepseekV3ForCausalLM",)),
    "plamo2": Architecture(_plamo2, ("Plamo2ForCausalLM",)),
    "step35": Architecture(_step35, ("Step3p5ForCausalLM",)),
}
CLASSES = frozenset(name for each in ARCHITECTURES.values() for name in each.classes)
