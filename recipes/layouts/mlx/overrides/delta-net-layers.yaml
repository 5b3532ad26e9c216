format: 2
let:
  needed:
    [rms_norm_eps, num_key_value_heads, head_dim, linear_num_key_heads, linear_num_value_heads, linear_key_head_dim,
     linear_value_head_dim, linear_conv_kernel_dim]
  attention_biases: null
  reads_head_dim: true
  scales_rope: true
  folds_norm_offset: true
  router_bits: 8
  attending: '[i + 1 for i in range(L) if layer_types[i] == "full_attention"]'
rules:
  - require: len(attending) > 0 and attending == [i for i in range(attending[0], L + 1, attending[0])]
    why: mlx-lm ignores layer_types, and needs attention at a fixed interval
  - when: len(attending) > 0
    require: get(text, "full_attention_interval", 4) == attending[0]
    why: mlx-lm ignores layer_types; set full_attention_interval to {attending[0]}
  - {require: E == 0 or with_shared_expert, why: mlx-lm needs a shared expert}
