format: 2
defaults:
  max_position_embeddings: 131072
  rms_norm_eps: 1e-5
  rope_theta: 150000
  num_experts_per_tok: 4
  sliding_window: 128
let:
  architecture: '"gpt-oss"'
  with_head_size: true
  reads_output_bias: true
  has_default_scaling: true
  engine_layer_types: '["full_attention" if i % 2 else "sliding_attention" for i in range(L)]'
held: {ffn_norm: post_attention_norm}
config_from_file:
  model_type: '"gpt_oss"'
  num_local_experts: get(file_keys, "expert_count", 0)
  rope_scaling.rope_type: '"default" if file_scaling == "none" else file_scaling'
rules:
  - {require: attention_bias and not tie_word_embeddings, why: llama.cpp's gpt-oss needs attention biases and a head}
  - require: get(config, "layer_types", engine_layer_types) == engine_layer_types
    why: llama.cpp gives a window to every second layer from the first, which layer_types does not follow
  - require: get(config, "swiglu_limit", 7) == 7 and get(config, "swiglu_alpha", 1.702) == 1.702
    why: llama.cpp always takes swiglu_limit as 7 and swiglu_alpha as 1.702
  - block: routing
  - metadata: {attention.sliding_window: {u32: sliding_window}}
