format: 2
held: {gate: gate.gate, moe: mlp, share_expert: mlp.share_expert}
let:
  needed:
    [intermediate_size, num_attention_groups, head_dim, layer_types, use_head_wise_attn_gate, moe_layers_enum,
     moe_num_experts, moe_top_k, moe_router_scaling_factor, share_expert_dim]
  head: '"always"'
  reads_head_dim: true
  scales_rope: true
  folds_norm_offset: true
  router_bits: 8
  router_bias_held_as: '"gate.router_bias"'
rules:
  - require: '"rope_parameters" not in text and "partial_rotary_factor" not in text'
    why: mlx-lm reads this model's RoPE from rope_theta, rope_scaling and partial_rotary_factors alone
  - require: other == null or (other_type == "sliding_attention" and get(other, "head_dim", head_dim) == head_dim)
    why: mlx-lm gives attention_other_setting to the sliding layers, and keeps their head_dim
  - {when: moe_router_activation != "sigmoid", warn: "mlx-lm always scores experts by sigmoid, so its logits differ"}
  - when: false in get(config, "use_rope_layers", [])
    warn: mlx-lm ignores use_rope_layers, so its logits differ
  - when: get(config, "yarn_only_types", null) == [] and get(config, "rope_scaling", null) != null
    warn: with an empty yarn_only_types mlx-lm scales every layer's RoPE, so its logits differ
