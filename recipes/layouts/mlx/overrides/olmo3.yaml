format: 2
defaults: {rope_theta: 500000}
let:
  needed: [intermediate_size, rms_norm_eps, max_position_embeddings, sliding_window]
  assumed_tie: false
  assumed_base: null
  kinds: get(config, "layer_types", ["sliding_attention" if (i + 1) % 4 else "full_attention" for i in range(L)])
rules:
  - require: '"sliding_attention" in kinds and "full_attention" in kinds'
    why: mlx-lm needs both sliding and full layers
  - require: first(rope_theta, 0) != []
    why: mlx-lm has one RoPE base for sliding and full layers
