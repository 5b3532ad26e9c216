"""The pre-norm decoder of which several families are variations."""

from collections.abc import Callable
from dataclasses import dataclass

from weightsmith.reference.attention import Attention, Heads, limit_positions
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import GatedMlp, RmsNorm, add_embedding, add_head
from weightsmith.reference.model import Model, Module
from weightsmith.reference.published import ignore_layers
from weightsmith.reference.rope import scaled_rope
from weightsmith.reference.settings import Settings, is_index

FULL, SLIDING = "full_attention", "sliding_attention"


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """What a family's config class gives to absent keys."""

    vocabulary: int
    inner: int
    positions: int
    key_heads: int | None = None
    """None for as many as `heads`."""
    head_size: int | None = None
    """None for `width` over `heads`."""
    width: int = 4096
    layers: int = 32
    heads: int = 32
    eps: float = 1e-6
    rope_base: float = 10000.0
    tied: bool = False


class Decoder:
    """h <- h + attention(norm(h)); h <- h + mlp(norm(h)), between an embedding and a normed head."""

    def __init__(
        self,
        config: Settings,
        defaults: Defaults,
        *,
        qkv_bias: bool = False,
        output_bias: bool = False,
        mlp_bias: bool = False,
        head_norms: bool = False,
    ) -> None:
        config.only(hidden_act="silu", partial_rotary_factor=1, is_causal=True, rope_interleaved=False)
        config.only(attn_logit_softcapping=None, final_logit_softcapping=None, logit_scale=1, use_mrope=False)
        config.only(per_layer_config=None, bias=False)
        config.flag("tie_word_embeddings", defaults.tied)
        self.model = Model(config.size("vocab_size", defaults.vocabulary))
        self.width = config.size("hidden_size", defaults.width)
        self.inner = config.size("intermediate_size", defaults.inner)
        self.layers = config.layers(default=defaults.layers)
        self.eps = config.number("rms_norm_eps", defaults.eps)
        queries = config.size("num_attention_heads", defaults.heads)
        absent_keys = None if "num_key_value_heads" in config.values else defaults.key_heads
        keys = config.size("num_key_value_heads", absent_keys or queries)
        size = config.size("head_dim", defaults.head_size or self.width // queries)
        self.heads = Heads(queries, keys, size).checked(config)
        longest = config.size("max_position_embeddings", defaults.positions)
        self.rope = scaled_rope(config, size, config.number("rope_theta", defaults.rope_base), longest)
        _stay_in_first_chunk(self.model, config)
        self.qkv_bias, self.output_bias, self.mlp_bias = qkv_bias, output_bias, mlp_bias
        self.head_norms = head_norms

    def build(self, windows: list[int | None], mlp: Callable[[int, str], tuple[str, Module]] | None = None) -> Model:
        """`mlp` gives a layer's kind of block and its module, for families that have more than one kind."""
        add_embedding(self.model, self.width)
        for i, window in enumerate(windows):
            at = f"model.layers.{i}"
            norm = self.norm(f"{at}.input_layernorm", "norm.attention")
            self.model.residual(i, "attention", norm, self.attention(at, window), module=f"{at}.self_attn")
            norm = self.norm(f"{at}.post_attention_layernorm", "norm.mlp")
            block, module = mlp(i, at) if mlp else ("mlp", self.mlp(at))
            self.model.residual(i, block, norm, module, module=f"{at}.mlp")
        add_head(self.model, self.width, self.norm("model.norm", "norm.final"))
        return self.model

    def norm(self, name: str, role: str, size: int | None = None) -> RmsNorm:
        return RmsNorm(self.model.weight(f"{name}.weight", size or self.width, role=role), self.eps)

    def attention(self, at: str, window: int | None) -> Attention:
        name = f"{at}.self_attn"
        biases = {"qkv_bias": self.qkv_bias, "output_bias": self.output_bias}
        attention = Attention(self.model, name, self.width, self.heads, self.rope, window, **biases)
        if self.head_norms:
            attention.norms = (
                self.norm(f"{name}.q_norm", "attention.q_norm", self.heads.size),
                self.norm(f"{name}.k_norm", "attention.k_norm", self.heads.size),
            )
        return attention

    def mlp(self, at: str) -> GatedMlp:
        return GatedMlp(self.model, f"{at}.mlp", self.width, self.inner, bias=self.mlp_bias)


def _stay_in_first_chunk(model: Model, config: Settings) -> None:
    """Dual chunk attention is plain attention within its first chunk and the original length."""
    key = "dual_chunk_attention_config"
    chunks = config.section(key)
    config.record(chunks.values or None, key)
    if chunks.values:
        size = chunks.size("chunk_size")
        local = chunks.value("local_size", 0, lambda v: is_index(v) and v < size, "less than chunk_size")
        original = chunks.value("original_max_position_embeddings", 0, is_index, "a length")
        limit_positions(model, min(size - local, original or size))


def layer_windows(config: Settings, window: int | None, sliding: list[bool]) -> list[int | None]:
    """Each layer's window. `sliding` holds unless the config lists `layer_types`."""
    default = [SLIDING if slides and window else FULL for slides in sliding]
    allowed = (FULL, SLIDING) if window else (FULL,)
    kinds = config.per_layer("layer_types", len(sliding), default, lambda v: v in allowed, " or ".join(allowed))
    return [window if kind == SLIDING else None for kind in kinds]


def late_windows(config: Settings, layers: int) -> list[int | None]:
    """Qwen's rule: with `use_sliding_window`, the layers from `max_window_layers` on have a window."""
    window = switched_window(config)
    first = config.count("max_window_layers", 28) if window else layers
    return layer_windows(config, window, [i >= first for i in range(layers)])


def switched_window(config: Settings) -> int | None:
    return config.optional_size("sliding_window", 4096) if config.flag("use_sliding_window", False) else None


def published(binding: Binding) -> None:
    layers, extra = binding.config.used["num_hidden_layers"], binding.config.count("num_nextn_predict_layers")
    ignore_layers(binding, range(layers, layers + extra))
