format: 2
extends: [mistral, parts/pixtral-tower]
architectures: [Mistral3ForConditionalGeneration]
# A text_config has the defaults of its own model_type.
defaults:
  text_config: null
  vocab_size: 32000 if text_model == "mistral" else 131072
  hidden_size: 4096 if text_model != null else 5120
  intermediate_size: 14336 if text_model != null else 32768
  num_hidden_layers: 40 if text_model == null else 32 if text_model == "mistral" else 34
  head_dim: hidden_size // num_attention_heads if text_model == "mistral" else 128
  multimodal_projector_bias: false
  spatial_merge_size: 2
  vision_feature_layer: -1
let:
  text_model: get(text_config, "model_type", "mistral") if text_config != null else null
  feature_layers: vision_feature_layer if first(vision_feature_layer, 0) == [] else [vision_feature_layer]
  tie_word_embeddings: get(outer_config, "tie_word_embeddings", true)
published: {model: language_model.model, lm_head: language_model.lm_head}
spellings:
  as_released: {}
  in_memory:
    language_model.model: model.language_model
    language_model.lm_head: lm_head
    vision_tower: model.vision_tower
    multi_modal_projector: model.multi_modal_projector
rules:
  - require: text_model in [null, "mistral", "ministral3"]
    why: a text model of the type {text_model} is not covered
  - block: projector
    let: {H: tower_width, with_mlp_bias: multimodal_projector_bias}
    under: multi_modal_projector
    rules:
      - {block: norm, under: norm}
      - block: linear.merger
        let: {inputs: H * spatial_merge_size ** 2, outputs: H}
        under: patch_merger.merging_layer
      - block: plain_mlp.merger
        let: {inputs: H * len(feature_layers), I: hidden_size, outputs: hidden_size}
        published: {up_proj: linear_1, down_proj: linear_2}
