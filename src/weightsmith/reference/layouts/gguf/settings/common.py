"""The settings that several architectures read alike."""

from typing import Any

from weightsmith.reference.decoder import FULL, SLIDING
from weightsmith.reference.layouts.gguf.settings.keys import BOOL, F32, U32, Keys
from weightsmith.reference.layouts.gguf.settings.rope import WIDTH, rope
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.settings import REQUIRED

HEAD, TOKENS = "output.weight", "tokenizer.ggml.tokens"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
SOFTMAX, SIGMOID = 1, 2
_MOST_PAIRS = 1 << 15
_NEGLIGIBLE_PERIOD = 1e6
"""In positions for each radian. The released Qwen3-VL leaves pairs of over twice this unturned."""
_FIRST_OUTPUT = "blk.0.attn_output.weight"
_MAY_OMIT_THE_EXPERTS_WIDTH = ("qwen3moe", "qwen3vlmoe", "qwen3next", "qwen35moe")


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
    if inner := keys.uniform("feed_forward_length", REQUIRED if keys.holds("ffn_down.weight") else 0):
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
    shared = keys.give("num_key_value_heads", keys.uniform("attention.head_count_kv", count), "attention.head_count_kv")
    if count and (not shared or count % shared):
        keys.refuse(
            "attention.head_count_kv", f"is {shared}, which does not divide {keys.whole('attention.head_count')}"
        )
    return head_size(keys, "head_dim", count)


def head_size(keys: Keys, setting: str, count: int) -> int:
    if not count:
        keys.refuse("attention.head_count", "is 0")
    usual = keys.config["hidden_size"] // count
    size: int = keys.take(setting, "attention.key_length", U32, usual)
    if not size:
        keys.refuse("attention.key_length", "is 0")
    values, output = keys.get("attention.value_length", U32, usual), keys.checkpoint.tensors.get(_FIRST_OUTPUT)
    if values != size and output and output.shape[-1] == count * values:  # The tensors show which one is wrong.
        keys.refuse(
            "attention.key_length", f"{keys.state(keys.whole('attention.key_length'))}; the heads have {values}"
        )
    keys.only("attention.value_length", U32, usual, size)
    return size


def sliding_sizes(keys: Keys, *others: str) -> None:
    """llama.cpp lets a file give the sliding layers heads of another size, which none of these models has."""
    size = keys.config["head_dim"]
    for name in ("attention.key_length", "attention.value_length", *others):
        keys.only(f"{name}_swa", U32, size, size)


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
    total = keys.take(count, "expert_count")
    used = keys.give("num_experts_per_tok", keys.uniform("expert_used_count"), "expert_used_count")
    if inner:
        usual = keys.config.get("intermediate_size", 0) // (used or 1)
        usual = usual if usual and keys.architecture in _MAY_OMIT_THE_EXPERTS_WIDTH else REQUIRED
        keys.give(inner, keys.uniform("expert_feed_forward_length", usual), "expert_feed_forward_length")
    else:
        keys.uniform("feed_forward_length")
    if groups:
        _groups(keys, total)
    else:
        keys.only("expert_group_count", U32, 1, 1, 0)
        keys.get("expert_group_used_count", U32, 1)


def _groups(keys: Keys, experts: int) -> None:
    count = keys.give("n_group", keys.get("expert_group_count", U32, 1) or 1, "expert_group_count")
    used = keys.get("expert_group_used_count", U32, REQUIRED if count > 1 else 1)
    keys.give("topk_group", used if count > 1 else 1, "expert_group_used_count")
    for name, found, limit in (("expert_group_count", count, experts), ("expert_group_used_count", used, count)):
        if count > 1 and not 0 < found < limit:
            keys.object(
                name, f"is {found}, and llama.cpp aborts unless it is from 1 to {limit - 1}", Mistake.UNLOADABLE
            )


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
    if window and any(sliding):
        sliding_sizes(keys, WIDTH)
    keys.give("sliding_window", window or keys.config["max_position_embeddings"], WINDOW)
    keys.give("layer_types", [SLIDING if each and window else FULL for each in sliding], PATTERN)


def sections(keys: Keys, interleaved: bool = True) -> None:
    """How RoPE's pairs are dealt to the axes of a picture. For text, llama.cpp does not turn those of a fourth."""
    name, parameters = "rope.dimension_sections", keys.config["rope_parameters"]
    listed = keys.listed(name, U32, 4)
    if not any(listed[:3]):
        keys.refuse(name, f"is {listed}, which aborts llama.cpp")
    width = int(keys.config["head_dim"] * parameters.get("partial_rotary_factor", 1))
    places = (pair % sum(listed) for pair in range(min(width // 2, _MOST_PAIRS)))
    still = (at >= (3 * listed[at % 3] if interleaved else sum(listed[:3])) for at in places)
    if (first := next((pair for pair, unturned in enumerate(still) if unturned), None)) is not None:
        remark = f"is {listed}, under which llama.cpp leaves RoPE's pair {first} unturned"
        if parameters["rope_theta"] ** (2 * first / width) < _NEGLIGIBLE_PERIOD:
            keys.object(name, remark)
        else:
            keys.warnings.append(f"{keys.whole(name)} {remark}. That pair is so slow that only long inputs feel it.")
    parameters |= {"mrope_section": listed[:3], "mrope_interleaved": interleaved}
    keys.get("n_deepstack_layers", U32, 0)
