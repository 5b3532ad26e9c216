format: 2
defaults: {rope_theta: 5000000}
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim, num_local_experts,
     num_experts_per_tok, shared_intermediate_size, rotary_dim]
  assumed_base: null
  reads_head_dim: true
  router_bits: 8
rules:
  - when: '"partial_rotary_factor" in config and get(config, "rotary_dim", 0) != int(P * partial_rotary_factor)'
    warn: mlx-lm turns rotary_dim rows of each head, which partial_rotary_factor contradicts, so its logits differ
