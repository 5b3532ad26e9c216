format: 2
defaults:
  max_position_embeddings: 4096
  original_max_position_embeddings: 4096
  rms_norm_eps: 1e-5
  partial_rotary_factor: 1
let:
  architecture: '"phi3"'
  with_rotated_size: true
  with_partial_rope: true
  rotated: int(P * partial_rotary_factor)
  scaling_types: [default, longrope, su]
  window: get(config, "sliding_window", null)
  original_context: original_max_position_embeddings
  stretch: get(scaling, "factor", max_position_embeddings / original_context)
  file_is_long: '"rope_factors_long.weight" in file_values'
config_from_file:
  model_type: '"phi3"'
  partial_rotary_factor: file_rotated / file_head_size
  sliding_window: get(file_keys, "attention.sliding_window", 0) or null
  rope_scaling.rope_type: '"longrope" if file_is_long else null if file_scaling == "none" else file_scaling'
  rope_scaling.long_factor: get(file_values, "rope_factors_long.weight", null)
  rope_scaling.short_factor: get(file_values, "rope_factors_short.weight", null)
  rope_scaling.attention_factor: get(file_keys, "rope.scaling.attn_factor", 1.0) if file_is_long else null
rules:
  - {require: Q * P == H, why: llama.cpp needs heads of hidden_size / num_attention_heads here}
  - metadata: {attention.sliding_window: {u32: window or 0, absent: 0}}
  - when: scaling_type != "yarn"
    metadata: {rope.scaling.original_context_length: {u32: original_context, absent: max_position_embeddings}}
  - when: scaling_type in ["longrope", "su"]
    rules:
      - metadata:
          rope.scaling.attn_factor:
            f32: get(scaling, "attention_factor", sqrt(1 + ln(stretch) / ln(original_context)) if stretch > 1 else 1)
            absent: 1
      - {fill: 'scaling["long_factor"]', shape: [rotated // 2], dtype: float32, to: rope_factors_long.weight}
      - {fill: 'scaling["short_factor"]', shape: [rotated // 2], dtype: float32, to: rope_factors_short.weight}
      - when: not backwards
        warn: >-
          with a context of over {original_context} tokens, llama.cpp uses long_factor on every input, where
          transformers uses it on longer inputs only
