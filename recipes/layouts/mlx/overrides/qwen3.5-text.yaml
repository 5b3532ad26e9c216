format: 2
let: {reads_rope_parameters: true}
rules:
  - require: '"rope_theta" in get(text, "rope_parameters", [])'
    why: mlx-lm needs rope_theta written out in rope_parameters
  - require: get(get(text, "rope_parameters", null), "partial_rotary_factor", 0.25) == get(config, "partial_rotary_factor", 0.25)
    why: mlx-lm needs partial_rotary_factor written out in rope_parameters
  - each: {key: '[] if E == 0 else ["num_experts", "num_experts_per_tok", "moe_intermediate_size", "shared_expert_intermediate_size"]'}
    require: key in text
    why: mlx-lm needs {key} written out in the config
  - {require: E > 0 or "intermediate_size" in text, why: mlx-lm needs intermediate_size written out in the config}
