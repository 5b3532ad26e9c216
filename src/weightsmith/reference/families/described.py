"""The families that transformers runs and that bundled layouts can hold, as its model code lays them out."""

from typing import Any

from weightsmith.reference.anatomy.attention import attention, latent_attention
from weightsmith.reference.anatomy.feed_forward import (
    experts,
    input_major_experts,
    mlp,
    packed_experts,
    projection,
    router,
    shared_expert,
    table,
)
from weightsmith.reference.anatomy.mixers import gated_delta_net, mamba2, short_convolution
from weightsmith.reference.anatomy.pieces import Anatomy, DraftLayers
from weightsmith.reference.anatomy.towers import vision_tower
from weightsmith.reference.by_role import by_architecture

_LAYER = r"layers?\.\d+"
_DENSE = [attention(), mlp()]
_NUMBERED = {"gate": "w1", "down": "w2", "up": "w3"}
_NEOX_MLP = mlp(up="dense_h_to_4h", down="dense_4h_to_h")
_MIXTRAL = [
    attention(),
    experts("block_sparse_moe", **_NUMBERED),
    router("block_sparse_moe", bias="e_score_correction_bias"),
]
_GRANITE_MOE = [
    attention(),
    packed_experts("block_sparse_moe", "input_linear", "output_linear"),
    router("block_sparse_moe", "router.layer"),
]
_DEEPSEEK_MOE = [mlp(), experts(), router(), shared_expert("mlp", "shared_experts")]
_QWEN_MOE = [*_DENSE, experts(), router(), shared_expert("mlp", "shared_expert", output_gate="shared_expert_gate")]
_QWEN_HYBRID = [*_QWEN_MOE, gated_delta_net(), projection(r"mtp\.fc")]
_QWEN_TOWER = vision_tower(
    "visual",
    attention("attn", "proj", qkv="qkv"),
    mlp(),
    mlp(up="fc1", down="fc2"),
    mlp(up="0", down="2"),
    mlp(r"mlp|merger|deepstack_merger_list\.\d+", up="linear_fc1", down="linear_fc2"),
)
_BERT = [
    attention("attention", "output.dense", q="self.query", k="self.key", v="self.value"),
    mlp(_LAYER, up="intermediate.dense", down="output.dense"),
    table("position_embeddings|token_type_embeddings"),
]


def _as_deep_as_the_draft(config: Any, layer: int) -> dict[str, Any]:
    return {"first_k_dense_replace": int(layer < config.first_k_dense_replace)}


def _with_full_attention(config: Any, layer: int) -> dict[str, Any]:
    return {"layer_types": ["full_attention"]}


_DEEPSEEK_DRAFTS = DraftLayers(
    "num_nextn_predict_layers",
    "model.layers.{i}",
    _as_deep_as_the_draft,
    {
        "model.layers.{i}.enorm.weight": "norm.token",
        "model.layers.{i}.hnorm.weight": "norm.hidden",
        "model.layers.{i}.eh_proj.weight": "draft.input",
        "model.layers.{i}.shared_head.norm.weight": "norm.final",
        "model.layers.{i}.shared_head.head.weight": "vocabulary.draft_head",
    },
    {"model.layers.{i}.embed_tokens.weight": "vocabulary.draft_embedding"},
)
_AROUND_QWEN_DRAFTS = {
    "mtp.pre_fc_norm_embedding.weight": "norm.token",
    "mtp.pre_fc_norm_hidden.weight": "norm.hidden",
    "mtp.fc.weight": "draft.input",
    "mtp.norm.weight": "norm.final",
}
_QWEN3_NEXT_DRAFTS, _QWEN3_5_DRAFTS = (
    DraftLayers(count, "mtp.layers.{j}", _with_full_attention, _AROUND_QWEN_DRAFTS)
    for count in ("num_nextn_predict_layers", "mtp_num_hidden_layers")
)

_BY_NAMES: dict[str | tuple[str, ...], Anatomy] = {
    (
        "CohereForCausalLM",
        "Cohere2ForCausalLM",
        "Exaone4ForCausalLM",
        "GemmaForCausalLM",
        "Gemma2ForCausalLM",
        "Gemma3ForCausalLM",
        "Glm4ForCausalLM",
        "GraniteForCausalLM",
        "Ministral3ForCausalLM",
        "Olmo2ForCausalLM",
        "Olmo3ForCausalLM",
        "SmolLM3ForCausalLM",
    ): Anatomy(_DENSE),
    "Gemma4ForCausalLM": Anatomy(
        [*_DENSE, packed_experts(_LAYER), table("embed_tokens_per_layer"), projection("per_layer_model_projection")]
    ),
    "Phi3ForCausalLM": Anatomy([attention(qkv="qkv_proj"), mlp()]),
    "PhiForCausalLM": Anatomy([attention(o="dense"), mlp(up="fc1", down="fc2")]),
    "Starcoder2ForCausalLM": Anatomy([attention(), mlp(up="c_fc", down="c_proj")]),
    "OPTForCausalLM": Anatomy([attention(o="out_proj"), mlp(_LAYER, up="fc1", down="fc2")]),
    "GPTNeoXForCausalLM": Anatomy([attention("attention", "dense", grouped_qkv="query_key_value"), _NEOX_MLP]),
    "FalconForCausalLM": Anatomy([attention("self_attention", "dense", grouped_qkv="query_key_value"), _NEOX_MLP]),
    "GPT2LMHeadModel": Anatomy([attention("attn", "c_proj", qkv="c_attn"), mlp(up="c_fc", down="c_proj")]),
    ("MixtralForCausalLM", "MiniMaxM2ForCausalLM"): Anatomy(_MIXTRAL),
    ("OlmoeForCausalLM", "Qwen2MoeForCausalLM"): Anatomy(_QWEN_MOE),
    "GraniteMoeForCausalLM": Anatomy(_GRANITE_MOE),
    "Llama4ForCausalLM": Anatomy(
        [
            attention(),
            mlp("feed_forward"),
            input_major_experts("feed_forward", "gate_up"),
            router("feed_forward", "router"),
            shared_expert("feed_forward", "shared_expert"),
        ]
    ),
    "GptOssForCausalLM": Anatomy([attention(), input_major_experts("mlp", "interleaved"), router(weight="router")]),
    "Glm4MoeForCausalLM": Anatomy([attention(), *_DEEPSEEK_MOE], _DEEPSEEK_DRAFTS),
    "DeepseekV2ForCausalLM": Anatomy([latent_attention(), *_DEEPSEEK_MOE]),
    "DeepseekV3ForCausalLM": Anatomy([latent_attention(), *_DEEPSEEK_MOE], _DEEPSEEK_DRAFTS),
    "Qwen3NextForCausalLM": Anatomy(_QWEN_HYBRID, _QWEN3_NEXT_DRAFTS),
    (
        "Qwen3_5ForCausalLM",
        "Qwen3_5MoeForCausalLM",
        "Qwen3_5ForConditionalGeneration",
        "Qwen3_5MoeForConditionalGeneration",
    ): Anatomy([*_QWEN_TOWER, *_QWEN_HYBRID], _QWEN3_5_DRAFTS),
    "Mamba2ForCausalLM": Anatomy([mamba2("mixer")]),
    "GraniteMoeHybridForCausalLM": Anatomy(
        [*_GRANITE_MOE, mamba2("mamba"), mlp("shared_mlp", gate_up="input_linear", down="output_linear")]
    ),
    "NemotronHForCausalLM": Anatomy(
        [
            *(kind("mixer") for kind in (mamba2, attention, mlp, experts, router)),
            shared_expert("mixer", "shared_experts"),
        ]
    ),
    "Lfm2ForCausalLM": Anatomy([attention(o="out_proj"), mlp("feed_forward", **_NUMBERED), short_convolution()]),
    "Gemma3ForConditionalGeneration": Anatomy(
        [*vision_tower("vision_tower", attention(o="out_proj"), mlp(up="fc1", down="fc2")), *_DENSE]
    ),
    "Mistral3ForConditionalGeneration": Anatomy(
        [
            *vision_tower("vision_tower", attention("attention"), mlp("feed_forward")),
            mlp("multi_modal_projector", up="linear_1", down="linear_2"),
            *_DENSE,
        ]
    ),
    (
        "Qwen2VLForConditionalGeneration",
        "Qwen2_5_VLForConditionalGeneration",
        "Qwen3VLForConditionalGeneration",
    ): Anatomy([*_QWEN_TOWER, *_DENSE]),
    "Qwen3VLMoeForConditionalGeneration": Anatomy([*_QWEN_TOWER, *_DENSE, packed_experts("mlp"), router()]),
    ("BertModel", "RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel"): Anatomy(_BERT),
    "ModernBertModel": Anatomy([attention("attn", "Wo", qkv="Wqkv"), mlp(gate_up="Wi", down="Wo")]),
}

ANATOMIES = by_architecture(_BY_NAMES)
