format: 2
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, num_experts, num_experts_per_tok, moe_intermediate_size,
     shared_expert_intermediate_size]
  head: '"always"'
  assumed_base: 1000000
  attention_biases: true
  window: get(config, "sliding_window", 4096) if get(config, "use_sliding_window", false) else null
rules:
  - {require: len(expert_layers) == L, why: mlx-lm gives every layer of this model experts}
  - require: get(text, "rope_scaling", null) == null or get(text["rope_scaling"], "type", "") == "linear"
    why: mlx-lm takes no rope_scaling for this model but one of the type linear
  - when: get(config, "norm_topk_prob", false)
    warn: mlx-lm ignores this model's norm_topk_prob, so its logits differ
