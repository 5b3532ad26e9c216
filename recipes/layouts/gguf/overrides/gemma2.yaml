format: 2
defaults: {max_position_embeddings: 8192, attn_logit_softcapping: 50, final_logit_softcapping: 30}
let: {architecture: '"gemma2"', depth_of_27b: 46, period: 2, with_rope_base: false, scaling_types: [default]}
config_from_file: {model_type: '"gemma2"'}
rules:
  - {require: tie_word_embeddings, why: llama.cpp's Gemma 2 has no head but its embedding}
  - {require: backwards or rope_theta == 10000, why: a Gemma 2 file states no RoPE base and llama.cpp takes it as 10000}
  - each: {cap: [attn_logit_softcapping, final_logit_softcapping]}
    require: cap not in config or get(config, cap, 0) > 0
    why: llama.cpp always caps Gemma 2's logits, so {cap} must be a positive number
  - metadata:
      attn_logit_softcapping: {f32: attn_logit_softcapping, absent: 50.0}
      final_logit_softcapping: {f32: final_logit_softcapping, absent: 30.0}
      attention.sliding_window: {u32: sliding_window, absent: 4096}
