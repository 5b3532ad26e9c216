format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads]
  assumed_base: 1000000
  reads_head_dim: false
  reads_layer_types: false
  window: get(config, "sliding_window", 4096) if get(config, "use_sliding_window", false) else null
