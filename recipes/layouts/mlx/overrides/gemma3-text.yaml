# mlx-lm ties the head if none is stored.
format: 2
let:
  needed: [intermediate_size, num_key_value_heads, sliding_window]
  head: '"if stored"'
  reads_head_dim: true
  activation_key: '"hidden_activation"'
  activations: [gelu_pytorch_tanh]
  scales_rope: true
  reads_rope_parameters: true # By the rule below.
  assumed_base: 1000000
  by_type: get(text, "rope_parameters", null)
  full_rope: get(by_type, "full_attention", null)
  sliding_rope: get(by_type, "sliding_attention", null)
  full_base: get(full_rope, "rope_theta", 1000000)
  sliding_base: get(sliding_rope, "rope_theta", 10000)
  is_scaled: get(full_rope, "rope_type", get(full_rope, "type", "default")) != "default"
defaults: {rope_theta: 1000000}
rules:
  - {block: window_pattern, let: {pattern: 'get(config, "sliding_window_pattern", 6)'}}
  - when: is_scaled or full_base != 1000000 or sliding_base != 10000
    state: {rope_theta: full_base, rope_local_base_freq: sliding_base, rope_scaling: full_rope if is_scaled else null}
    replace: [rope_parameters]
  - require: get(sliding_rope, "rope_type", "default") == "default"
    why: mlx-lm has no RoPE scaling in the sliding layers
  - when: int(sqrt(H)) ** 2 != H
    warn: mlx-lm rounds the embedding's scale to bfloat16 in any dtype, so its float32 logits differ slightly
  - when: get(config, "final_logit_softcapping", null) != null
    warn: mlx-lm ignores final_logit_softcapping, so its logits differ
  - when: get(config, "use_bidirectional_attention", false)
    warn: mlx-lm ignores use_bidirectional_attention, so its logits differ
