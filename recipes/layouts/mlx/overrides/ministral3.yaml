format: 2
defaults: {rope_theta: 1000000}
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads, head_dim]
  reads_rope_parameters: true
  window: null if "sliding_attention" in layer_kinds else get(config, "sliding_window", null)
rules: [block: query_temperature]
