format: 2
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim, sliding_window,
     sliding_window_pattern]
  assumed_tie: null
  assumed_base: null
  reads_head_dim: true
  scales_rope: true
  letters: get(config, "sliding_window_pattern", "")
  kinds: get(config, "layer_types", null)
rules:
  - state: {rope_scaling: null}
    when: get(config, "rope_scaling", null) == null
  - require: letters not in range(1, 1000)
    why: mlx-lm needs sliding_window_pattern as letters, such as LLLG, or null
  - when: letters not in range(1, 1000) and kinds != null
    require: >-
      kinds == ["sliding_attention" if len(letters) > 0 and letters[i % len(letters)] == "L" else "full_attention"
      for i in range(L)]
    why: mlx-lm goes by sliding_window_pattern, which layer_types contradicts
