format: 2
extends: [gemma3-text, parts/siglip-tower]
architectures: [Gemma3ForConditionalGeneration]
let: {tie_word_embeddings: 'get(outer_config, "tie_word_embeddings", true)'}
published: {model: language_model.model, lm_head: language_model.lm_head}
spellings:
  as_released: {}
  flat_tower: {vision_model: ""}
  nested:
    language_model.model: model.language_model
    language_model.lm_head: lm_head
    vision_tower: model.vision_tower
    multi_modal_projector: model.multi_modal_projector
  in_memory:
    language_model.model: model.language_model
    language_model.lm_head: lm_head
    vision_tower.vision_model: model.vision_tower
    multi_modal_projector: model.multi_modal_projector
rules:
  - block: projector
    let: {H: tower_width}
    under: multi_modal_projector
    rules:
      - {block: norm, under: mm_soft_emb_norm}
      - block: linear
        let: {inputs: H, outputs: hidden_size, input_major: true}
        published: {weight: mm_input_projection_weight}
