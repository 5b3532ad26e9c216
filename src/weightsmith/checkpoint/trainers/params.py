"""The config that follows from the `params.json` of Meta or Mistral."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers.replicas import begin_alike
from weightsmith.checkpoint.tensors import Table
from weightsmith.checkpoint.trainers.deriving import MOST_LAYERS, Derivation, llama3_scaling
from weightsmith.checkpoint.training import DerivedConfig

PARAMS_NAME = "params.json"
EMBEDDING, QUERIES = "tok_embeddings.weight", "layers.0.attention.wq.weight"
_HEAD = "output.weight"
_MISTRALS_OWN = {"head_dim", "hidden_dim", "sliding_window", "_sliding_window", "moe"}
_KNOWN = {
    *_MISTRALS_OWN,
    *("dim", "n_layers", "n_heads", "n_kv_heads", "vocab_size", "norm_eps", "rope_theta", "use_scaled_rope"),
    *("max_seq_len", "max_position_embeddings", "tied_embeddings"),
    *("multiple_of", "ffn_dim_multiplier", "max_batch_size"),  # The first two only decide the MLP's width.
}
_OTHER_MODELS = {
    "a vision encoder": ("vision_encoder", "vision_args", "vision_model", "vision_chunk_size"),
    "quantised weights": ("quantization", "quantization_args"),
    "an adapter": ("lora", "lora_args"),
    "Llama 4's blocks": ("moe_args", "use_qk_norm", "nope_layer_interval", "attention_chunk_size", "llama_4_scaling"),
}
_OFF = (None, False, -1)
_WITHOUT_EFFECT = {"model_type": "transformer", "vision_max_num_chunks": 4}
_LLAMA_3_VOCABULARY = 128_256


def is_mistrals(params: Mapping[str, Any]) -> bool:
    return bool(params.keys() & _MISTRALS_OWN)


def config_from_params(path: Path, params: Mapping[str, Any], tensors: Table, given: Config | None) -> DerivedConfig:
    moe = params.get("moe")
    nested = {f"moe.{key}": value for key, value in moe.items()} if isinstance(moe, dict) else {}
    found = Derivation(path, {**params, **nested})
    _sizes(found, tensors)
    family = _mistral(found) if is_mistrals(params) else _llama(found, tensors)
    _other_keys(found)
    return found.finish(family, tensors, given)


def _sizes(found: Derivation, tensors: Table) -> None:
    width, heads = found.size("dim", "hidden_size"), found.size("n_heads", "num_attention_heads")
    found.size("n_layers", "num_hidden_layers", most=MOST_LAYERS)
    found.size("n_kv_heads", "num_key_value_heads", heads)
    found.size("head_dim", "head_dim", width // heads)
    found.number("norm_eps", "rms_norm_eps")
    found.config["tie_word_embeddings"] = found.flag("tied_embeddings")
    if found.settings.get("vocab_size") in (None, -1):  # It is then the tokenizer's, and nothing is padded.
        found.config["vocab_size"] = tensors[EMBEDDING].shape[0]
    else:
        found.size("vocab_size", "vocab_size")
    gate = tensors.get("layers.0.feed_forward.w1.weight")
    found.size("hidden_dim", "intermediate_size", gate.shape[0] if gate and gate.shape else None)


def _llama(found: Derivation, tensors: Table) -> str:
    if found.settings.get("rope_theta") is None:
        found.assume("rope_theta", 10_000.0, f"{PARAMS_NAME} has none, and Llama 2's code has this one")
    else:
        found.number("rope_theta", "rope_theta")
    if scaled := found.flag("use_scaled_rope"):
        doubt = (
            "use_scaled_rope does not say by how much. The factor 8 of Meta's code is taken, but Llama 3.2 1B and 3B "
            "need 32: for those, give their config with --config, or to `verify` with --source-config"
        )
        found.assume("rope_scaling", llama3_scaling(8.0), "Meta's code has these values", doubt=doubt)
    if "tied_embeddings" not in found.settings and _HEAD in tensors and begin_alike(tensors[EMBEDDING], tensors[_HEAD]):
        found.unstated.append("tie_word_embeddings")  # Llama 3.2's small models store their tied head twice.
    usual = {10_000: 4096, 1_000_000: 16_384}.get(found.config["rope_theta"], 8192)
    _context(found, 131_072 if scaled else usual)
    known = {_LLAMA_3_VOCABULARY: (128_000, 128_001), 32_000: (1, 2)}
    _tokens(found, known.get(found.config["vocab_size"], (None, None)))
    return "Llama"


def _mistral(found: Derivation) -> str:
    name = "sliding_window" if found.settings.get("sliding_window") is not None else "_sliding_window"
    window = found.settings.get(name)
    if isinstance(window, list) and window and all(each == window[0] for each in window):
        window = window[0]
    if window is None or (type(window) is int and window > 0):
        found.config["sliding_window"] = window
    else:
        found.refuse(name, "MistralForCausalLM has one window for all its layers")
    if found.settings.get("rope_theta") is not None:
        found.number("rope_theta", "rope_theta")
    elif window is None:
        found.assume("rope_theta", 1e6, f"{PARAMS_NAME} has none, and mistral-inference then takes this one")
    else:
        why = "mistral-inference would take 1000000, where the first Mistral 7B, which had a window, needs 10000"
        found.ask("rope_theta", why, "rope_theta")
    if found.settings.get("use_scaled_rope"):
        found.ask("use_scaled_rope", "Mistral's code does not read it", "rope_scaling")
    _context(found, 32_768)
    _tokens(found, (1, 2))
    if found.settings.get("moe") is None:
        return "Mistral"
    found.size("moe.num_experts", "num_local_experts")
    found.size("moe.num_experts_per_tok", "num_experts_per_tok")
    return "Mixtral"


def _context(found: Derivation, usual: int) -> None:
    key = "max_position_embeddings"
    found.unstated.append(key)  # Where there is one, it may only be the size of a cache.
    if name := next((name for name in (key, "max_seq_len") if found.settings.get(name) is not None), None):
        found.size(name, key)
    else:
        found.assume(key, usual, f"{PARAMS_NAME} gives no context length, and this is usual for such a model")


def _tokens(found: Derivation, ids: tuple[int | None, int | None]) -> None:
    why = "it is that of the publisher's tokenizer" if ids[0] else "the tokenizer is none that is known"
    for key, value in zip(("bos_token_id", "eos_token_id"), ids, strict=True):
        found.assume(key, value, f"{PARAMS_NAME} has no token ids, and {why}")


def _other_keys(found: Derivation) -> None:
    models = {name: what for what, names in _OTHER_MODELS.items() for name in names}
    for name, value in found.settings.items():
        if name in _KNOWN or name in ("moe.num_experts", "moe.num_experts_per_tok"):
            continue
        if value in _OFF or value == _WITHOUT_EFFECT.get(name):
            continue
        if name in models:
            found.refuse(name, f"the consolidated layout has no place for {models[name]}")
        else:
            found.ask(name, "its effect is not known", "rope_scaling")
            found.warnings.append(f"{PARAMS_NAME} has {name}, which is not read. Check that the config says the same")
