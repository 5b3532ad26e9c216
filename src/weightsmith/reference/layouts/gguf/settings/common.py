"""The settings that several architectures read alike."""

from typing import Any

from weightsmith.reference.decoder import FULL, SLIDING
from weightsmith.reference.layouts.gguf.settings.keys import BOOL, F32, U32, Keys
from weightsmith.reference.layouts.gguf.settings.rope import WIDTH, rope

HEAD, TOKENS = "output.weight", "tokenizer.ggml.tokens"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
SOFTMAX, SIGMOID = 1, 2


def stack(keys: Keys) -> int:
    """What every architecture has. Returns the number of layers, less the drafts."""
    drafts = keys.get("nextn_predict_layers", U32, 0)
    layers: int = keys.give("num_hidden_layers", keys.blocks - drafts, "block_count")
    if drafts and (layers < 1 or not any(name.startswith(f"blk.{layers}.") for name in keys.checkpoint.tensors)):
        keys.refuse("nextn_predict_layers", f"is {drafts}, and the file has no such draft layer among its blocks")
    keys.config |= {"num_nextn_predict_layers": drafts, "mtp_num_hidden_layers": drafts}
    keys.take("hidden_size", "embedding_length")
    keys.take("max_position_embeddings", "context_length")
    keys.take("rms_norm_eps", "attention.layer_norm_rms_epsilon", F32)
    if inner := keys.uniform("feed_forward_length", 0):
        keys.give("intermediate_size", inner, "feed_forward_length")
    tokens = keys.metadata.get(TOKENS)
    if tokens and tokens.is_array:
        keys.config["vocab_size"], keys.origins["vocab_size"] = len(tokens.value), TOKENS
        keys.get("vocab_size", U32, 0)
    else:
        keys.take("vocab_size", "vocab_size")
    keys.config["tie_word_embeddings"] = HEAD not in keys.checkpoint.tensors
    keys.origins["tie_word_embeddings"] = HEAD
    keys.only("attention.causal", BOOL, True, True)
    return layers


def heads(keys: Keys) -> int:
    """Returns their size."""
    count = keys.give("num_attention_heads", keys.uniform("attention.head_count"), "attention.head_count")
    keys.give("num_key_value_heads", keys.uniform("attention.head_count_kv", count), "attention.head_count_kv")
    return head_size(keys, "head_dim", count)


def head_size(keys: Keys, setting: str, count: int) -> int:
    if not count:
        keys.refuse("attention.head_count", "is 0")
    usual = keys.config["hidden_size"] // count
    size: int = keys.take(setting, "attention.key_length", U32, usual)
    if not size:
        keys.refuse("attention.key_length", "is 0")
    keys.only("attention.value_length", U32, usual, size)
    return size


def decoder(keys: Keys, tensors: tuple[str, ...] = (), partial: bool = False) -> dict[str, Any]:
    """A stack with one kind of attention. Returns its `rope_parameters`."""
    stack(keys)
    size = heads(keys)
    if not partial:
        keys.only(WIDTH, U32, size, size)
    width = keys.get(WIDTH, U32, size) if partial else size
    if not 0 < width <= size or width % 2:
        keys.refuse(WIDTH, f"is {width}, and a head has {size} channels")
    found = rope(keys, width, tensors) | ({"partial_rotary_factor": width / size} if partial else {})
    keys.config["rope_parameters"] = found
    return found


def experts(keys: Keys, count: str, inner: str = "moe_intermediate_size", groups: bool = False) -> None:
    keys.take(count, "expert_count")
    used = keys.give("num_experts_per_tok", keys.uniform("expert_used_count"), "expert_used_count")
    if inner:
        usual = keys.config.get("intermediate_size", 0) // (used or 1)
        keys.give(inner, keys.uniform("expert_feed_forward_length", usual), "expert_feed_forward_length")
    if groups:
        grouped = keys.give("n_group", keys.get("expert_group_count", U32, 1) or 1, "expert_group_count") > 1
        used = keys.get("expert_group_used_count", U32, 1)
        keys.give("topk_group", used if grouped else 1, "expert_group_used_count")
    else:
        keys.only("expert_group_count", U32, 1, 1, 0)
        keys.get("expert_group_used_count", U32, 1)


def expert_shares(keys: Keys, scale: str, normed: str) -> None:
    keys.give(scale, keys.get("expert_weights_scale", F32, 1.0) or 1.0, "expert_weights_scale")
    keys.take(normed, "expert_weights_norm", BOOL, False)


def windows(keys: Keys, window: int, period: int) -> None:
    """The last layer of each period sees everything."""
    layers = keys.config["num_hidden_layers"]
    if keys.is_list(PATTERN):
        sliding = keys.listed(PATTERN, BOOL, keys.blocks)[:layers]
    else:
        period = keys.get(PATTERN, U32, period)
        sliding = [not period or layer % period < period - 1 for layer in range(layers)]
    keys.give("sliding_window", window or keys.config["max_position_embeddings"], WINDOW)
    keys.give("layer_types", [SLIDING if each and window else FULL for each in sliding], PATTERN)


def sections(keys: Keys, interleaved: bool = True) -> None:
    """How RoPE's pairs are dealt to the axes of a picture."""
    listed = keys.listed("rope.dimension_sections", U32, 4)
    if listed[3]:
        keys.object("rope.dimension_sections", f"is {listed}; the pairs of the fourth section are not turned for text")
    keys.config["rope_parameters"] |= {"mrope_section": listed[:3], "mrope_interleaved": interleaved}
    keys.get("n_deepstack_layers", U32, 0)
