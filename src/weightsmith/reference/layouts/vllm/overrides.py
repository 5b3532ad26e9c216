"""Where vLLM's code for one model departs from its code for the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from weightsmith.reference.binding import Binding, Layout
from weightsmith.reference.by_role import by_architecture
from weightsmith.reference.layouts.vllm import exceptions
from weightsmith.reference.stored import Float32

Renames = Mapping[str, str]
"""Regular expressions and their replacements, applied in turn to the names that the blocks have given."""


@dataclass(frozen=True, kw_only=True)
class Overrides:
    float32: Mapping[str, Float32] = field(default_factory=dict)
    """By role, or by kind of block."""
    router: str = "experts.gate"
    router_bias: str = "experts.gate.e_score_correction_bias"
    head: Literal["as configured", "never tied", "always tied", "as in text_config", "the embedding"] = "as configured"
    """The last is for a model that has no module for its head."""
    cut_whole: Sequence[str] = ()
    """The roles of fused weights that it takes for one plain matrix."""
    lacks: str = ""
    """A regular expression for the weights that it has no place for, though the maths needs them."""
    quantizes_attention: bool = True
    """Whether its attention layers are told of the quantisation, and so register more scales."""
    exceptions: Sequence[Layout] = ()
    names: Renames = field(default_factory=dict)
    draft_names: Renames = field(default_factory=dict)
    draft_ties: bool = False
    no_pipeline: str | None = None
    """Why pipeline stages cannot be judged; None where vLLM has shown them."""
    on_every_stage: bool = False
    """Whether each stage holds all that lies outside the layers."""
    dense_stages: bool = False
    """Whether a stage of a model with experts may have none."""


_USUAL = Overrides()
_EVERY_STAGE = Overrides(on_every_stage=True)
_UNCHECKED = Overrides(no_pipeline="which of its stages holds what has not been checked against vLLM")
_UNSTAGED = Overrides(no_pipeline="vLLM has no pipeline parallelism for this model")
_WIDE_ROUTER: dict[str, Float32] = {"router.weight": "kept"}
_BIAS_WITH_THE_EXPERTS = "experts.routed_experts.e_score_correction_bias"
_ATTENTION_BIASES = r".*self_attn\.\w+_proj\w*\.bias"
_DRAFT_EMBEDDING = {r"layers\.\d+\.embed_tokens": "embed_tokens"}
_DRAFT_APART = {r"^mtp\.|^model\.language_model\.": "model."}
_TEXT_BESIDE_TOWER = {r"^model\.visual": "visual", r"^model\.(language_model\.)?": "language_model.model."}
_QWEN_VL = Overrides(names=_TEXT_BESIDE_TOWER | {"^lm_head": "language_model.lm_head"})
_EMBEDDER = replace(
    _UNSTAGED, exceptions=[exceptions.as_an_embedder, exceptions.with_position_ids], names={r"^(roberta\.)?": "model."}
)

_BY_NAMES: dict[str | tuple[str, ...], Overrides] = {
    (
        *("LlamaForCausalLM", "MistralForCausalLM", "Ministral3ForCausalLM", "MiMoForCausalLM"),
        *("Qwen2ForCausalLM", "Qwen3ForCausalLM", "Qwen3MoeForCausalLM", "Exaone4ForCausalLM", "Glm4ForCausalLM"),
        *("GemmaForCausalLM", "Gemma3ForCausalLM", "GraniteForCausalLM", "SmolLM3ForCausalLM"),
        *("Olmo2ForCausalLM", "Olmo3ForCausalLM", "OlmoeForCausalLM", "Starcoder2ForCausalLM"),
    ): _USUAL,
    "FalconForCausalLM": replace(_EVERY_STAGE, exceptions=[exceptions.ungroup_heads]),
    ("GPT2LMHeadModel", "OPTForCausalLM"): _EVERY_STAGE,
    "AliceAIForCausalLM": Overrides(no_pipeline="vLLM has no pipeline parallelism for AliceAI"),
    "Plamo2ForCausalLM": replace(_UNCHECKED, float32={"norm": "kept"}, quantizes_attention=False),  # Offsets are in.
    "Step3p5ForCausalLM": Overrides(
        float32={"router.weight": "required"},
        router_bias=_BIAS_WITH_THE_EXPERTS,
        draft_names={r"transformer\.shared_head": "shared_head", r"shared_head\.output": "shared_head.head"},
    ),
    "Gemma2ForCausalLM": replace(_EVERY_STAGE, head="the embedding"),
    ("CohereForCausalLM", "Cohere2ForCausalLM"): replace(_EVERY_STAGE, head="the embedding", lacks=_ATTENTION_BIASES),
    "Gemma4ForCausalLM": replace(_EVERY_STAGE, exceptions=[exceptions.with_cross_decoder]),
    "PhiForCausalLM": Overrides(lacks=r"lm_head\.bias"),
    "Phi3ForCausalLM": Overrides(cut_whole=["mlp.gate_up"]),
    "GPTNeoXForCausalLM": Overrides(names={r"^gpt_neox\.": "model.", "^embed_out": "lm_head"}),
    "MixtralForCausalLM": replace(_EVERY_STAGE, router="gate"),
    "GraniteMoeForCausalLM": replace(_EVERY_STAGE, router="gate", lacks=_ATTENTION_BIASES),
    "GraniteMoeHybridForCausalLM": Overrides(router="gate"),
    "MiniMaxM2ForCausalLM": Overrides(
        float32=_WIDE_ROUTER,
        router="gate",
        router_bias="e_score_correction_bias",
        head="never tied",
        exceptions=[exceptions.cut_norms_by_head],
    ),
    "Qwen2MoeForCausalLM": Overrides(
        names={r"_layer\.(gate_up|down)_proj": r"_layer.shared_experts.\1_proj", r"\.expert_gate\.": ".gate."}
    ),
    "Glm4MoeForCausalLM": Overrides(
        float32=_WIDE_ROUTER,
        router="gate",
        router_bias=_BIAS_WITH_THE_EXPERTS,
        head="never tied",
        draft_names=_DRAFT_EMBEDDING,
    ),
    ("DeepseekV2ForCausalLM", "DeepseekV3ForCausalLM"): Overrides(
        head="never tied", lacks=r".*_proj\w*\.bias", dense_stages=True, draft_names=_DRAFT_EMBEDDING
    ),
    "Llama4ForCausalLM": Overrides(
        router="router", lacks=_ATTENTION_BIASES, dense_stages=True, exceptions=[exceptions.unpair_rotary_rows]
    ),
    "GptOssForCausalLM": Overrides(
        router="router",
        head="never tied",
        exceptions=[exceptions.with_attention_biases],
        names={r"\.self_attn\.": ".attn.", "embed_tokens": "embedding"},
    ),
    "Qwen3NextForCausalLM": Overrides(head="never tied", lacks=_ATTENTION_BIASES, draft_names=_DRAFT_APART),
    ("Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM"): Overrides(
        lacks=_ATTENTION_BIASES, draft_names=_DRAFT_APART, draft_ties=True
    ),
    ("Qwen3_5ForConditionalGeneration", "Qwen3_5MoeForConditionalGeneration"): replace(
        _QWEN_VL, head="as in text_config", lacks=_ATTENTION_BIASES, draft_names=_DRAFT_APART, draft_ties=True
    ),
    "Mamba2ForCausalLM": _UNSTAGED,
    "NemotronHForCausalLM": Overrides(
        float32=_WIDE_ROUTER,
        router="gate",
        router_bias=_BIAS_WITH_THE_EXPERTS,
        head="never tied",
        names={
            r"^backbone\.embeddings": "model.embed_tokens",
            "^backbone": "model",
            "fc1_latent_proj": "experts.routed_input_transform",
            "fc2_latent_proj": "experts.routed_output_transform",
        },
    ),
    "Lfm2ForCausalLM": Overrides(
        head="always tied",
        exceptions=[exceptions.in_two_stages_at_most],
        quantizes_attention=False,
        names={r"(\d)\.conv\.": r"\1.short_conv.", "gate_up_proj": "w13"},
    ),
    "Gemma3ForConditionalGeneration": Overrides(
        exceptions=[exceptions.without_tower_head],
        names={r"^vision_tower\.(vision_model\.)?": "vision_tower.vision_model."},
    ),
    "Mistral3ForConditionalGeneration": Overrides(exceptions=[exceptions.without_unused_tower_layers]),
    "Qwen2VLForConditionalGeneration": replace(_QWEN_VL, cut_whole=["tower_attention.qkv"]),
    "Qwen2_5_VLForConditionalGeneration": _QWEN_VL,
    ("Qwen3VLForConditionalGeneration", "Qwen3VLMoeForConditionalGeneration"): replace(
        _QWEN_VL, lacks=r".*self_attn\.o_proj\.bias"
    ),
    ("BertModel", "RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel"): _EMBEDDER,
    "ModernBertModel": replace(_UNSTAGED, quantizes_attention=False, names={"^layers": "encoder_layer.layers"}),
}
_BY_ARCHITECTURE = by_architecture(_BY_NAMES)


def overrides_for(binding: Binding) -> Overrides:
    return _BY_ARCHITECTURE.get(binding.config.config.architecture, _UNCHECKED)
