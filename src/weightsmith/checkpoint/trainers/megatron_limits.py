"""Megatron's settings that change the maths in ways that none of the models it converts to has."""

import json
from typing import Any

from weightsmith.checkpoint.trainers.deriving import Derivation

_OFF: tuple[Any, ...] = (False,)
_EVERYWHERE: dict[str, tuple[Any, ...]] = {
    "swiglu": (True,),
    "normalization": ("RMSNorm",),
    "position_embedding_type": ("rope", "yarn"),
    "rotary_percent": (1,),
    "softmax_type": ("vanilla",),
    **dict.fromkeys(("squared_relu", "quick_geglu", "glu_linear_offset", "activation_func_clamp_value"), _OFF),
    **dict.fromkeys(("activation_func_tanh_clamp_scale", "activation_func_tanh_clamp_scale_linear"), _OFF),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping", "softmax_scale", "qk_l2_norm"), _OFF),
    **dict.fromkeys(("attention_output_gate", "no_rope_freq", "mrope_section"), _OFF),
    **dict.fromkeys(("experimental_attention_variant", "linear_attention_type", "is_hybrid_model"), _OFF),
    **dict.fromkeys(("hybrid_layer_pattern", "hybrid_override_pattern", "heterogeneous_block_specs"), _OFF),
    **dict.fromkeys(("heterogeneous_layers_config_path", "heterogeneous_layers_config_encoded_json"), _OFF),
    **dict.fromkeys(("apply_residual_connection_post_layernorm", "enable_mhc_connections", "wide_residual"), _OFF),
    **dict.fromkeys(("use_mup", "scale_embeddings_by_hidden_size"), _OFF),
    **dict.fromkeys(("mup_embedding_mult", "mup_output_mult"), (1,)),
}
_WITH_EXPERTS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("moe_shared_expert_gate", "moe_latent_size", "moe_apply_probs_on_input"), _OFF),
    **dict.fromkeys(("moe_shortcut_connection", "moe_num_hash_layers", "moe_use_norm_before_up_proj"), _OFF),
    **dict.fromkeys(("moe_router_force_load_balancing", "moe_router_force_biased"), _OFF),
    **dict.fromkeys(("moe_mlp_glu_interleave_size", "moe_shared_expert_glu_interleave_size"), _OFF),
    "moe_router_topk_limited_devices": _OFF,
}
"""For each, the values that are harmless, besides None."""


def check_limits(found: Derivation) -> None:
    settings = found.settings
    for name, harmless in (_EVERYWHERE | (_WITH_EXPERTS if settings.get("num_experts") else {})).items():
        if settings.get(name) not in (None, *harmless):
            found.refuse(name, "none has that" if harmless == _OFF else f"they need {json.dumps(harmless[0])}")
    if not str(settings.get("activation_func", "silu")).lower().endswith("silu"):
        found.refuse("activation_func", "they need silu")
    if settings.get("spec") not in (None, ["local"]):
        found.ask("spec", "that layer's code may compute anything")
        found.warnings.append(f"{found.said('spec')}, and its layers are read as the standard ones")
    if settings.get("mtp_num_layers"):
        found.ask("mtp_num_layers", "draft layers are not converted; with a config, they are left behind")
    if settings.get("num_experts"):
        _check_balancing(found)


def _check_balancing(found: Derivation) -> None:
    name = "moe_router_load_balancing_type"
    kinds = found.settings.get(name)
    if "sinkhorn" in (kinds if isinstance(kinds, list) else [kinds]):
        found.refuse(name, "none scores its experts that way")
    if found.settings.get("moe_expert_capacity_factor") is not None:
        said = found.said("moe_expert_capacity_factor")
        found.warnings.append(f"{said}: in training a full expert dropped tokens, and the converted model drops none")
