"""The config's keys for Megatron's experts and latent attention."""

from weightsmith.checkpoint.trainers.deriving import Derivation

_LATENT_EPSILON = 1e-6  # transformers' latent norms do not read the config's.


def derive_experts(found: Derivation, family: str) -> None:
    config, model = found.config, f"{family}ForCausalLM"
    width = found.size("moe_ffn_hidden_size", default=config["intermediate_size"])
    chosen, sparse = found.size("moe_router_topk", "num_experts_per_tok"), _sparse_layers(found)
    function = "sigmoid" if family == "DeepseekV3" else "softmax"
    if (found.settings.get("moe_router_score_function") or "softmax") != function:
        found.refuse("moe_router_score_function", f"{model} scores its experts by {function}")
    if family == "DeepseekV3":
        _as_deepseek(found, width, chosen, sparse)
        return
    for name in ("moe_shared_expert_intermediate_size", "moe_router_group_topk"):
        if found.settings.get(name):
            found.refuse(name, f"{model} has no shared expert and no groups")
    if found.settings.get("moe_router_topk_scaling_factor") not in (None, 0, 1):
        found.refuse("moe_router_topk_scaling_factor", f"{model} does not scale its experts' shares")
    # A softmax over the chosen experts alone is one over all of them, normalised again.
    normalised = not found.flag("moe_router_pre_softmax")
    if family == "Qwen3Moe":
        found.size("num_experts", "num_experts")
        dense = [layer for layer, has_experts in enumerate(sparse) if not has_experts]
        config |= {"moe_intermediate_size": width, "norm_topk_prob": normalised, "mlp_only_layers": dense}
        config["decoder_sparse_step"] = 1
        # A config can list dense layers in two ways, and the tensors show which they are.
        found.unstated += ["mlp_only_layers", "decoder_sparse_step"] if dense else ["intermediate_size"]
        return
    found.size("num_experts", "num_local_experts")
    config["intermediate_size"] = width
    if not normalised:
        found.refuse("moe_router_pre_softmax", f"{model} normalises the chosen experts' shares")
    if not all(sparse):
        found.refuse("moe_layer_freq", f"{model} has experts in every layer")


def _sparse_layers(found: Derivation) -> list[bool]:
    layers, pattern = found.config["num_hidden_layers"], found.settings.get("moe_layer_freq", 1)
    if type(pattern) is int and pattern > 0:
        return [layer % pattern == 0 for layer in range(layers)]
    if isinstance(pattern, list) and len(pattern) == layers and all(each in (0, 1) for each in pattern):
        return list(map(bool, pattern))
    found.ask("moe_layer_freq", f"it is neither a period nor a 0 or 1 for each of {layers} layers", "mlp_only_layers")
    return [True] * layers


def _as_deepseek(found: Derivation, width: int, chosen: int, sparse: list[bool]) -> None:
    settings, model = found.settings, "DeepseekV3ForCausalLM"
    found.size("num_experts", "n_routed_experts")
    if sparse != sorted(sparse):
        found.refuse("moe_layer_freq", f"{model} has its dense layers first")
    shared = "moe_shared_expert_intermediate_size"
    count, rest = divmod(found.size(shared) if settings.get(shared) else 0, width)
    if rest:
        found.refuse(shared, f"that of {model} is a multiple of an expert's {width}")
    groups = kept = 1
    if settings.get("moe_router_group_topk"):
        groups, kept = found.size("moe_router_num_groups"), found.size("moe_router_group_topk")
    if kept < groups and chosen // kept != 2:
        why = f"Megatron then ranks a group by its best {chosen // kept}, where {model} takes its best 2"
        found.refuse("moe_router_group_topk", why)
    found.config |= {
        "moe_intermediate_size": width,
        "first_k_dense_replace": sparse.count(False),
        "n_shared_experts": count,
        "n_group": groups,
        "topk_group": kept,
        "norm_topk_prob": chosen > 1,
        "routed_scaling_factor": found.number("moe_router_topk_scaling_factor", default=1.0) or 1.0,
        "num_nextn_predict_layers": 0,
        "scoring_func": "sigmoid",  # transformers reads neither of these, and engines do.
        "topk_method": "noaux_tc",
    }
    found.unstated += ["num_nextn_predict_layers", "scoring_func", "topk_method", "moe_layer_freq"]


def derive_latent_attention(found: Derivation) -> None:
    config = found.config
    config |= {"num_key_value_heads": config["num_attention_heads"], "q_lora_rank": None, "rope_interleave": True}
    if found.settings.get("q_lora_rank") is not None:
        found.size("q_lora_rank", "q_lora_rank")
    found.size("kv_lora_rank", "kv_lora_rank")
    found.size("qk_head_dim", "qk_nope_head_dim")
    found.size("qk_pos_emb_head_dim", "qk_rope_head_dim")
    found.size("v_head_dim", "v_head_dim")
    if not found.flag("qk_layernorm"):
        found.refuse("qk_layernorm", "DeepseekV3ForCausalLM norms its latents")
    if found.flag("rotary_interleaved"):
        found.refuse("rotary_interleaved", "latent attention interleaves by itself")
    epsilon = found.number("attention_latent_norm_epsilon", default=config["rms_norm_eps"])
    if epsilon != _LATENT_EPSILON:
        found.warnings.append(
            f"Megatron normed the latents with an epsilon of {epsilon:g}, and transformers takes {_LATENT_EPSILON:g} "
            "there whatever the config says"
        )
    _latent_rope(found)


def _latent_rope(found: Derivation) -> None:
    """The defaults are those of Megatron's MLATransformerConfig, as not all of these are arguments."""
    factor, kind = found.number("rotary_scaling_factor", default=40.0), found.settings.get("rope_type") or "yarn"
    mscale, all_dim = found.number("mscale", default=1.0), found.number("mscale_all_dim", default=0.0)
    if kind not in ("rope", "yarn"):
        found.refuse("rope_type", "they need rope or yarn")
    if kind == "rope" and factor > 1 and all_dim:
        found.refuse("mscale_all_dim", "without YaRN, DeepseekV3ForCausalLM does not scale its attention by it")
    if kind != "yarn" or factor == 1:
        return
    if not mscale or (mscale != 1 and not all_dim):
        found.ask("mscale", "transformers reads it only where it and mscale_all_dim are both not 0", "rope_scaling")
    for name in ("yarn_original_max_position_embeddings", "yarn_beta_fast", "yarn_beta_slow"):
        if found.settings.get(name) is not None:
            found.ask(name, "releases differ in whether latent attention reads it", "rope_scaling")
    found.config["rope_scaling"] = {
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": found.size("original_max_position_embeddings", default=4096),
        "beta_fast": found.number("beta_fast", default=32.0),
        "beta_slow": found.number("beta_slow", default=1.0),
        **({"mscale": mscale, "mscale_all_dim": all_dim} if all_dim else {}),
    }
