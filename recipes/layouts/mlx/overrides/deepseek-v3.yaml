format: 2
let:
  needed:
    [intermediate_size, moe_intermediate_size, n_routed_experts, n_shared_experts, num_experts_per_tok, n_group,
     topk_group, routed_scaling_factor, first_k_dense_replace]
  scales_rope: true
  attends_in_latents: true
  router_bits: false
rules:
  - block: deepseek_routing
  - {require: L <= 61, why: mlx-lm drops layer 61 as it loads the model}
  - when: not get(config, "rope_interleave", true)
    warn: mlx-lm always turns neighbouring rows, in spite of rope_interleave, so its logits differ
