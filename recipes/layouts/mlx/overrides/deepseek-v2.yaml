format: 2
let:
  needed: [n_routed_experts, n_shared_experts, num_experts_per_tok]
  scales_rope: true
  rope_kinds: [default, yarn]
  router_bits: false
rules:
  - {require: 'get(config, "rope_scaling", null) != null', why: mlx-lm cannot build this model without YaRN}
  - {require: not mlp_bias, why: mlx-lm's MLPs for this model have no biases}
  - when: get(config, "norm_topk_prob", false)
    warn: mlx-lm ignores this model's norm_topk_prob, so its logits may differ
