# RoPE's keys, and the divisors that stand for llama3 scaling. The first `rotated` of a head's P rows turn.
format: 2
switches: {with_rope_base: true, with_rotated_size: false, divisor_count: rotated // 2}
config_from_file:
  rope_scaling.rope_type: null if file_scaling == "none" else file_scaling
  rope_scaling.factor: file_ramp[0] if file_scaling == "llama3" else null if file_scaling == "none" else file_factor
  rope_scaling.low_freq_factor: file_ramp[1] if file_scaling == "llama3" else null
  rope_scaling.high_freq_factor: file_ramp[2] if file_scaling == "llama3" else null
  rope_scaling.original_max_position_embeddings: >-
    file_ramp[3] if file_scaling == "llama3" else null if file_scaling != "yarn"
    else get(file_keys, "rope.scaling.original_context_length", max_position_embeddings)
  rope_scaling.beta_fast: get(file_keys, "rope.scaling.yarn_beta_fast", null) if file_scaling == "yarn" else null
  rope_scaling.beta_slow: get(file_keys, "rope.scaling.yarn_beta_slow", null) if file_scaling == "yarn" else null
  rope_scaling.truncate: get(file_keys, "rope.scaling.yarn_truncate", null) if file_scaling == "yarn" else null
rules:
  - when: with_rope_base or backwards
    metadata: {rope.freq_base: {f32: rope_base, absent: 10000}}
  - when: with_rotated_size or get(file_keys, "rope.dimension_count", null) != null
    metadata: {rope.dimension_count: {u32: rotated, absent: key_size}}
  - when: scaling_type in ["linear", "yarn"]
    metadata:
      rope.scaling.type: {string: scaling_type, absent: '"linear"'}
      rope.scaling.factor: {f32: 'scaling["factor"]', absent: file_factor}
      rope.scale_linear: {ignore: true}
      rope.scaling.finetuned: {ignore: true}
  - when: scaling_type == "yarn"
    metadata:
      rope.scaling.original_context_length: {u32: original_context, absent: max_position_embeddings}
      rope.scaling.yarn_truncate: {bool: 'get(scaling, "truncate", null)', ignore: true}
      rope.scaling.yarn_beta_fast: {f32: 'get(scaling, "beta_fast", null)', absent: 32}
      rope.scaling.yarn_beta_slow: {f32: 'get(scaling, "beta_slow", null)', absent: 1}
  - when: scaling_type == "llama3"
    let:
      divisors: >-
        rope_divisors(rope_base, rotated, scaling["factor"], scaling["low_freq_factor"], scaling["high_freq_factor"],
        original_context)
    fill: "[divisors[k] if k < len(divisors) else 1 for k in range(divisor_count)]"
    shape: [divisor_count]
    dtype: float32
    to: rope_freqs.weight
  - when: file_keys != null and "rope_freqs.weight" in file_values and scaling_type != "llama3"
    require: false
    why: >-
      rope_freqs.weight follows no llama3 scaling, and a config has no other way to state it. If the model's own
      config does, give that with --config FILE
  - when: file_keys != null and scaling_type == "llama3"
    require: file_factor in [0, 1]
    why: the file has both rope_freqs.weight and rope.scaling.factor, and a config can state only one scaling
  - when: file_keys != null and scaling_type == "llama3" and not config_is_given
    warn: >-
      the file keeps only RoPE's divisors. The llama3 settings in the config give the same ones, but may not be the
      authors' own numbers
