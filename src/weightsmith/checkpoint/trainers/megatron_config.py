"""The config that follows from Megatron's settings. They name no architecture, so the blocks that they ask for do."""

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.tensors import Table
from weightsmith.checkpoint.trainers.deriving import MOST_LAYERS, Derivation, llama3_scaling
from weightsmith.checkpoint.trainers.megatron_experts import derive_experts, derive_latent_attention
from weightsmith.checkpoint.trainers.megatron_limits import check_limits
from weightsmith.checkpoint.trainers.megatron_settings import MegatronSettings
from weightsmith.checkpoint.training import DerivedConfig

LAYOUT_FLAGS = ("rotary_interleaved", "layernorm_zero_centered_gamma")
_WHY = {
    "Llama": "its blocks are plain",
    "Mistral": "it has a sliding window",
    "Qwen2": "q, k and v have biases",
    "Qwen3": "q and k are normed",
    "Mixtral": "it has experts",
    "Qwen3Moe": "it has experts, and q and k are normed",
    "DeepseekV3": "it has latent attention",
}


def config_from_megatron(settings: MegatronSettings, tensors: Table, rows: int, given: Config | None) -> DerivedConfig:
    """`rows` are the embedding's."""
    found = Derivation(settings.path, settings.values, settings.spellings)
    check_limits(found)
    for name in LAYOUT_FLAGS:
        found.flag(name)
    family = _family(found)
    found.note(f"Assumed the architecture {family}ForCausalLM: Megatron names none, and {_WHY[family]}.")
    _sizes(found, tensors)
    _vocabulary(found, rows)
    _biases(found, family)
    _window(found, family)
    if family == "DeepseekV3":
        derive_latent_attention(found)
    else:
        _heads(found, family)
        _rope_scaling(found)
    if family in ("Mixtral", "Qwen3Moe", "DeepseekV3"):
        derive_experts(found, family)
    for key in ("bos_token_id", "eos_token_id"):
        found.assume(key, None, "Megatron's settings have no token ids")
    return found.finish(family, tensors, given)


def _family(found: Derivation) -> str:
    normed, experts = found.flag("qk_layernorm"), found.settings.get("num_experts")
    if found.flag("multi_latent_attention"):
        return "DeepseekV3"
    if experts:
        return "Qwen3Moe" if normed else "Mixtral"
    if normed:
        return "Qwen3"
    if found.flag("add_bias_linear"):
        return "Llama"
    if found.flag("add_qkv_bias"):
        return "Qwen2"
    return "Mistral" if found.settings.get("window_size") else "Llama"


def _sizes(found: Derivation, tensors: Table) -> None:
    found.size("num_layers", "num_hidden_layers", most=MOST_LAYERS)
    found.size("hidden_size", "hidden_size")
    found.size("num_attention_heads", "num_attention_heads")
    found.size("ffn_hidden_size", "intermediate_size")
    _context(found)
    found.number("layernorm_epsilon", "rms_norm_eps")
    found.number("rotary_base", "rope_theta")
    untied = found.flag("untie_embeddings_and_output_weights", default="output_layer.weight" in tensors)
    found.config["tie_word_embeddings"] = not untied


def _context(found: Derivation) -> None:
    """Megatron-Bridge has only the length of the training sequences."""
    key = "max_position_embeddings"
    if found.settings.get(key) is not None:
        found.size(key, key)
        return
    found.assume(key, found.size("seq_length", default=4096), "none is stated, so it is seq_length, or else 4096")
    found.unstated.append(key)


def _vocabulary(found: Derivation, rows: int) -> None:
    settings = found.settings
    if settings.get("vocab_size") is None:
        found.ask("vocab_size", f"the embedding's {rows} rows may end in padding", "vocab_size")
        return
    size = found.size("vocab_size", "vocab_size")
    if settings.get("vocab_extra_ids"):
        found.ask("vocab_extra_ids", "vocab_size may not count them", "vocab_size")
    step = found.size("make_vocab_size_divisible_by", default=128) * found.size("tensor_model_parallel_size", default=1)
    if rows - size > step:  # Most tokenizers ignore the argument, and bring their own size.
        found.warnings.append(
            f"vocab_size is {size}, but the embedding has {rows} rows, which is more than padding to a multiple of "
            f"{step} explains. Check the config's vocab_size against the tokenizer, as rows past it are cut off"
        )


def _heads(found: Derivation, family: str) -> None:
    config = found.config
    heads, usual = config["num_attention_heads"], config["hidden_size"] // config["num_attention_heads"]
    if found.flag("group_query_attention"):
        found.size("num_query_groups", "num_key_value_heads", heads)
    else:
        config["num_key_value_heads"] = heads
    if found.size("kv_channels", "head_dim", usual) == usual and family == "Qwen2":
        del config["head_dim"]  # Its configs have none, as a rule.
        found.unstated.append("head_dim")


def _biases(found: Derivation, family: str) -> None:
    if found.flag("add_bias_linear"):  # It gives q, k and v theirs too.
        found.config |= {"attention_bias": True, "mlp_bias": True}
        if family != "Llama":
            found.refuse("add_bias_linear", f"{family}ForCausalLM has no biases in its MLP")
    elif found.flag("add_qkv_bias") and family != "Qwen2":
        found.refuse("add_qkv_bias", f"{family}ForCausalLM cannot have biases on q, k and v alone")


def _window(found: Derivation, family: str) -> None:
    """Megatron counts the earlier tokens that one sees, and transformers counts the token itself too."""
    window, layers = found.settings.get("window_size"), found.config["num_hidden_layers"]
    found.unstated += ["max_window_layers"] if not window else []
    if not window:
        return
    if not isinstance(window, list) or len(window) != 2 or type(window[0]) is not int or window[0] < 0 or window[1]:
        found.refuse("window_size", "a window must reach back some tokens, and forward none")
        return
    found.config["sliding_window"] = window[0] + 1
    skip = found.settings.get("window_attn_skip_freq")
    if type(skip) is int and skip > 0:
        skip = [(layer + 1) % skip for layer in range(layers)]
    windowed = [1] * layers if skip is None else skip
    if family in ("Llama", "DeepseekV3"):
        found.refuse("window_size", f"{family}ForCausalLM has no window")
    elif not isinstance(windowed, list) or len(windowed) != layers:
        found.refuse("window_attn_skip_freq", f"it must be a period, or have an entry for each of {layers} layers")
    elif family in ("Qwen2", "Qwen3"):
        kinds = ["sliding_attention" if each else "full_attention" for each in windowed]
        first = next((layer for layer, each in enumerate(windowed) if each), layers)
        found.config |= {"use_sliding_window": True, "layer_types": kinds, "max_window_layers": first}
    elif not all(windowed):
        found.refuse("window_attn_skip_freq", f"{family}ForCausalLM has one window for all its layers")
    elif family == "Qwen3Moe":
        found.config["use_sliding_window"] = True


def _rope_scaling(found: Derivation) -> None:
    settings, stretch = found.settings, "rotary_seq_len_interpolation_factor"
    if settings.get("position_embedding_type") == "yarn":
        found.ask("position_embedding_type", "its YaRN settings are not derived", "rope_scaling")
    elif found.flag("use_rope_scaling"):
        found.config["rope_scaling"] = llama3_scaling(found.number("rope_scaling_factor", default=8.0))
    elif settings.get("old_context_len") is not None:  # Megatron-Bridge's first providers for Llama 3.1 and 3.2.
        factors = (found.number(name) for name in ("scale_factor", "low_freq_factor", "high_freq_factor"))
        factor, low, high = factors
        found.config["rope_scaling"] = llama3_scaling(factor, low, high, found.size("old_context_len"))
    if settings.get(stretch) in (None, 1):
        return
    if found.config["rope_scaling"]:
        found.refuse(stretch, "none combines that with another scaling of RoPE")
    found.config["rope_scaling"] = {"rope_type": "linear", "factor": found.number(stretch)}
