format: 2
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim, moe_intermediate_size,
     num_experts_per_tok, decoder_sparse_step, mlp_only_layers, norm_topk_prob]
  assumed_tie: null
  assumed_base: null
  reads_head_dim: true
  router_bits: 8
  window: get(config, "sliding_window", 4096) if get(config, "use_sliding_window", false) else null
rules:
  - state: {num_experts: E}
