format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads]
  window: >-
    null if "sliding_attention" in layer_kinds else config["sliding_window"] if "sliding_window" in config else 4096
rules:
  - when: '"sliding_attention" in layer_kinds and get(config, "sliding_window", 0) > 0'
    warn: mlx-lm gives a window to the sliding layers of layer_types alone, and transformers to all
