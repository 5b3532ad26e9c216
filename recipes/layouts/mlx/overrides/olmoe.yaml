format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_experts_per_tok]
  assumed_tie: true
  attention_biases: null
  reads_head_dim: true
  scales_rope: true
rules:
  - state: {num_experts: E}
  - {when: 'get(config, "clip_qkv", null) != null', warn: "mlx-lm ignores clip_qkv, so its logits may differ"}
