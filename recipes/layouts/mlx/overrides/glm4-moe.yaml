format: 2
defaults: {partial_rotary_factor: 0.5}
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim, attention_bias,
     use_qk_norm, moe_intermediate_size, n_routed_experts, n_shared_experts, num_experts_per_tok, n_group, topk_group,
     norm_topk_prob, routed_scaling_factor, first_k_dense_replace]
  assumed_base: null
  assumed_share: null
  router_bits: false
rules:
  - block: deepseek_routing
  - state: {rope_scaling: null, tie_word_embeddings: tie_word_embeddings}
