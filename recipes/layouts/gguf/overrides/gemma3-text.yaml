format: 2
defaults: {max_position_embeddings: 131072, rope_theta: 1e6, rope_local_base_freq: 10000, final_logit_softcapping: null}
let:
  architecture: '"gemma3"'
  depth_of_27b: 62
  period: 6
  by_type: get(own_config, "rope_parameters", get(own_config, "rope_scaling", null))
  local_rope: get(by_type, "sliding_attention", null)
  rope_base: get(get(by_type, "full_attention", null), "rope_theta", get(own_config, "rope_theta", 1e6))
config_from_file:
  model_type: '"gemma3_text"'
  rope_theta: get(file_keys, "rope.freq_base", 10000.0)
  rope_local_base_freq: get(file_keys, "rope.freq_base_swa", 10000.0)
rules:
  - require: get(config, "layer_types", null) != null or get(config, "sliding_window_pattern", period) == period
    why: llama.cpp takes sliding_window_pattern as {period}
  - require: get(local_rope, "rope_type", get(local_rope, "type", "default")) == "default"
    why: llama.cpp scales RoPE in the layers with full attention alone
  - require: get(config, "attn_logit_softcapping", null) == null
    why: llama.cpp does not cap Gemma 3's attention logits
  - metadata:
      rope.freq_base_swa: {f32: 'get(local_rope, "rope_theta", rope_local_base_freq)', absent: 10000}
      final_logit_softcapping: {f32: final_logit_softcapping}
      attention.sliding_window: {u32: sliding_window}
