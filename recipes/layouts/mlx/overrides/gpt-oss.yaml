format: 2
defaults: {rope_theta: 150000}
let:
  head: '"always"'
  assumed_base: 150000
  attention_biases: true
  reads_head_dim: true
  scales_rope: true
  router_bits: 8
  kinds: get(config, "layer_types", ["sliding_attention", "full_attention"])
rules:
  - {when: E != 128, state: {num_local_experts: E}}
  - require: '"sliding_attention" in kinds and "full_attention" in kinds'
    why: mlx-lm needs both sliding and full layers
  - require: '"rope_scaling" in text or "rope_parameters" in text'
    why: mlx-lm needs YaRN written out in the config
  - when: get(config, "swiglu_limit", 7) != 7 or get(config, "swiglu_alpha", 1.702) != 1.702
    warn: mlx-lm takes swiglu_limit to be 7 and swiglu_alpha 1.702, so its logits may differ
