"""Tiny checkpoints, one for each config branch that only vLLM computes.

`reference/vllm_branches/` has what vLLM made of them.
"""

import hashlib
import json
import zlib

import numpy as np
import torch
from safetensors.torch import save_file

ABSENT = object()
FULL, SLIDING = "full_attention", "sliding_attention"
WIDTH, INNER, WORDS, EXPERTS = 32, 64, 40, 4
TOKENS = torch.tensor([[(7 * i * i + 3) % WORDS for i in range(20)]])
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16}

_COMMON = {"hidden_size": WIDTH, "vocab_size": WORDS, "num_attention_heads": 4, "num_hidden_layers": 2}
_COMMON |= {"max_position_embeddings": 64, "rms_norm_eps": 1e-6, "rope_theta": 500.0, "tie_word_embeddings": False}
_DENSE = _COMMON | {"intermediate_size": INNER, "num_key_value_heads": 2}
_MIMO = _DENSE | {"architectures": ["MiMoForCausalLM"], "model_type": "mimo", "head_dim": 32}
_PLAMO = _DENSE | {"architectures": ["Plamo2ForCausalLM"], "model_type": "plamo2", "hidden_size_per_head": 32}
_PLAMO |= {"num_hidden_layers": 1, "full_attention_idx": [0], "mamba_step": 2, "mamba_num_heads": 2}
_PLAMO |= {"mamba_d_state": 16, "mamba_d_conv": 4, "mamba_chunk_size": 16}
_ALICE = _COMMON | {"architectures": ["AliceAIForCausalLM"], "model_type": "alice_ai", "hidden_act": "silu"}
_ALICE |= {"layer_types": [FULL, FULL], "num_key_value_heads": 2, "head_dim": 32, "partial_rotary_factor": 0.5}
_ALICE |= {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_ALICE |= {"shared_expert_intermediate_size": INNER, "block_attn_res_block_size": 1}
_ALICE |= {"router_score_function": "sigmoid", "router_bias_correction": True}
_ALICE |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_conv_kernel_dim": 4}
_ALICE |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "kda_allow_negative_eigenvalues": False}
_STEP = _COMMON | {"architectures": ["Step3p5ForCausalLM"], "model_type": "step3p5", "num_hidden_layers": 4}
_STEP |= {"num_attention_groups": 2, "head_dim": 32, "use_head_wise_attn_gate": True, "intermediate_size": INNER}
_STEP |= {"layer_types": [FULL, SLIDING, SLIDING, FULL], "sliding_window": 6, "rope_theta": [900.0, 50.0, 50.0, 900.0]}
_STEP |= {"partial_rotary_factors": [0.5, 1.0, 1.0, 0.5], "rope_scaling": LLAMA3, "yarn_only_types": [FULL]}
_STEP |= {"attention_other_setting": {"attention_type": SLIDING, "num_attention_heads": 6}}
_STEP |= {"moe_layers_enum": "1,3", "moe_num_experts": EXPERTS, "moe_top_k": 2, "moe_intermediate_size": 32}
_STEP |= {"share_expert_dim": INNER, "moe_router_scaling_factor": 2.0, "moe_router_activation": "sigmoid"}
_STEP |= {"use_moe_router_bias": True, "need_fp32_gate": True, "norm_expert_weight": True}


def _block(at, **shapes):
    return {f"{at}.{name}.weight": shape for name, shape in shapes.items()}


def _attention(at, heads=4, keys=2, size=32, query_parts=1, bias=False):
    rows = {"q_proj": query_parts * heads * size, "k_proj": keys * size, "v_proj": keys * size}
    shapes = _block(at, **{name: (count, WIDTH) for name, count in rows.items()}, o_proj=(WIDTH, heads * size))
    return shapes | {f"{at}.{name}.bias": (count,) for name, count in rows.items() if bias}


def _mlp(at, *experts, inner=INNER):
    wide, narrow = (*experts, inner, WIDTH), (*experts, WIDTH, inner)
    return _block(at, gate_proj=wide, up_proj=wide, down_proj=narrow)


def _norms(at):
    return _block(at, input_layernorm=(WIDTH,), post_attention_layernorm=(WIDTH,))


def _mix(name):
    return {f"{name}_proj.weight": (1, WIDTH), f"{name}_norm_weight": (WIDTH,)}


def _mimo():
    for at in ("model.layers.0", "model.layers.1"):
        yield _norms(at) | _attention(f"{at}.self_attn", bias=True) | _mlp(f"{at}.mlp")


def _plamo():
    at = "model.layers.layers.0"
    yield {f"{at}.{when}_{part}_norm.weight": (WIDTH,) for when in ("pre", "post") for part in ("mixer", "mlp")}
    yield _block(f"{at}.mixer", qkv_proj=(8 * 32, WIDTH), o_proj=(WIDTH, 4 * 32))
    yield {f"{at}.mixer.q_weight": (4, 32), f"{at}.mixer.k_weight": (2, 32)}
    yield _block(f"{at}.mlp", gate_up_proj=(2 * INNER, WIDTH), down_proj=(WIDTH, INNER))


def _alice(shared=True):
    yield _mix("model.attnres_final.res") | _mix("model.layers.1.attn_res")
    for at in ("model.layers.0", "model.layers.1"):
        yield _norms(at) | _mix(f"{at}.mlp_res") | _attention(f"{at}.self_attn", query_parts=2)
        yield _block(f"{at}.self_attn", q_norm=(32,), k_norm=(32,))
        yield _block(f"{at}.mlp", gate=(EXPERTS, WIDTH), shared_expert_gate=(1, WIDTH))
        yield {f"{at}.mlp.gate.e_score_correction_bias": (EXPERTS,)}
        yield {
            f"{at}.mlp.experts.gate_up_proj": (EXPERTS, 64, WIDTH),
            f"{at}.mlp.experts.down_proj": (EXPERTS, WIDTH, 32),
        }
        yield _mlp(f"{at}.mlp.shared_expert") if shared else {}


def _step(heads=(4, 6, 6, 4), sparse=(1, 3), gate=True, size=32, **attention):
    for i, count in enumerate(heads):
        at = f"model.layers.{i}"
        yield _norms(at) | _attention(f"{at}.self_attn", count, size=size, **attention)
        yield _block(f"{at}.self_attn", q_norm=(size,), k_norm=(size,))
        yield _block(f"{at}.self_attn", g_proj=(count, WIDTH)) if gate else {}
        if i in sparse:
            yield _mlp(f"{at}.moe", EXPERTS, inner=32) | _mlp(f"{at}.share_expert")
            yield {f"{at}.moe.gate.weight": (EXPERTS, WIDTH), f"{at}.moe.router_bias": (EXPERTS,)}
        else:
            yield _mlp(f"{at}.mlp")


def _branch(config, layers, **options):
    shapes = {"model.embed_tokens.weight": (WORDS, WIDTH), "lm_head.weight": (WORDS, WIDTH)}
    shapes |= {"model.norm.weight": (WIDTH,)} | {
        name: shape for part in layers(**options) for name, shape in part.items()
    }
    return {key: value for key, value in config.items() if value is not ABSENT}, shapes


_ONE_TYPE = {"layer_types": ABSENT, "rope_theta": 900.0, "partial_rotary_factors": ABSENT}
_BY_TYPE = {
    FULL: LLAMA3 | {"rope_theta": 900.0, "partial_rotary_factor": 0.5},
    SLIDING: LLAMA3 | {"rope_theta": 50.0, "partial_rotary_factor": 1.0},
}
_NO_LISTS = dict.fromkeys(["rope_theta", "rope_scaling", "partial_rotary_factors", "yarn_only_types"], ABSENT)
_DENSE_FIRST = ["dense", "dense", "sparse", "sparse"]
BRANCHES = {
    "step": _branch(_STEP, _step),
    "step-no-moe_layers_enum": _branch(_STEP | {"moe_layers_enum": ABSENT}, _step, sparse=[3]),
    "step-mlp_layer_types": _branch(_STEP | {"mlp_layer_types": _DENSE_FIRST}, _step, sparse=[2, 3]),
    "step-no-layer_types": _branch(_STEP | _ONE_TYPE, _step, heads=[4] * 4),
    "step-no-head-gate": _branch(_STEP | {"use_head_wise_attn_gate": ABSENT}, _step, gate=False),
    "step-no-head_dim": _branch(_STEP | {"head_dim": ABSENT}, _step, size=128),
    "step-no-rope_theta": _branch(_STEP | {"rope_theta": ABSENT}, _step),
    "step-all-scaled": _branch(_STEP | _NO_LISTS | {"rope_parameters": _BY_TYPE}, _step),
    "step-unscaled": _branch(_STEP | {"rope_scaling": ABSENT}, _step),
    "step-use_rope_layers": _branch(_STEP | {"use_rope_layers": [True, False, True, False]}, _step),
    "step-short-limits": _branch(_STEP | {"swiglu_limits": [], "swiglu_limits_shared": [0.5, 0.25]}, _step),
    "step-empty-rotary-factors": _branch(_STEP | {"partial_rotary_factors": []}, _step),
    "step-attention_bias": _branch(_STEP | {"attention_bias": True}, _step, bias=True),
    "step-raw-shares": _branch(_STEP | {"norm_expert_weight": False}, _step),
    "step-softmax": _branch(_STEP | {"moe_router_activation": "softmax"}, _step),
    "step-raw-softmax": _branch(_STEP | {"moe_router_activation": "softmax", "norm_expert_weight": False}, _step),
    "alice-raw-shares": _branch(_ALICE | {"norm_topk_prob": False}, _alice),
    "alice-yarn": _branch(_ALICE | {"rope_scaling": YARN}, _alice),
    "alice-no-shared-expert": _branch(_ALICE | {"shared_expert_intermediate_size": 0}, _alice, shared=False),
    "mimo-yarn": _branch(_MIMO | {"rope_scaling": YARN}, _mimo),
    "mimo-ntk": _branch(_MIMO | {"rope_scaling": {"type": "ntk", "factor": 4.0}}, _mimo),
    "mimo-mixed-ntk": _branch(_MIMO | {"rope_scaling": {"type": "ntk", "factor": 4.0, "mixed_b": 0.625}}, _mimo),
    "mimo-window": _branch(_MIMO | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 0}, _mimo),
    "plamo-linear": _branch(_PLAMO | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}, _plamo),
    "plamo-yarn": _branch(_PLAMO | {"rope_scaling": YARN}, _plamo),
    "plamo-tied-beside-a-head": _branch(_PLAMO | {"tie_word_embeddings": True}, _plamo),
}


def seeded(name, shape):
    """numpy's RandomState gives the same numbers in every version and on every machine."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    scale = 0.5 if len(shape) == 1 else 1.0 if "embed" in name else 2 / shape[-1] ** 0.5
    return torch.from_numpy(values * scale + float("norm" in name)).float()


def write_source(folder, branch, **changes):
    config, shapes = BRANCHES[branch]
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({k: v for k, v in (config | changes).items() if v is not ABSENT}))
    save_file({name: seeded(name, shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    return folder


def digest(tensors):
    """One for all names, shapes and float32 bytes."""
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {list(tensor.shape)}".encode() + tensor.detach().float().contiguous().numpy().tobytes())
    return total.hexdigest()
