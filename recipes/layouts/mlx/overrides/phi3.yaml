format: 2
let:
  needed: [intermediate_size, rms_norm_eps]
  scales_rope: true
  rope_kinds: [default, longrope, su]
  assumed_share: 1
  window: get(config, "sliding_window", null)
  written_scaling: get(text, "rope_scaling", get(text, "rope_parameters", null))
  original_length: >-
    get(written_scaling, "original_max_position_embeddings", get(config, "original_max_position_embeddings", 4096))
rules:
  - when: get(config, "rope_scaling", null) != null
    rules:
      - {require: '"type" in written_scaling', why: mlx-lm needs the kind of this model's RoPE scaling as `type`}
      - {block: needs, let: {keys: [max_position_embeddings]}}
      - {when: original_length != 4096, state: {original_max_position_embeddings: original_length}}
