format: 2
let: {reads_rope_parameters: true, written_rope: 'get(text, "rope_parameters", [])'}
rules:
  - {require: '"rope_theta" in written_rope', why: mlx-lm needs rope_theta written out in rope_parameters}
  - require: get(written_rope, "partial_rotary_factor", 0.25) == get(config, "partial_rotary_factor", 0.25)
    why: mlx-lm needs partial_rotary_factor written out in rope_parameters
  - {block: needs, when: E == 0, let: {keys: [intermediate_size]}}
  - block: needs
    when: E > 0
    let: {keys: [num_experts, num_experts_per_tok, moe_intermediate_size, shared_expert_intermediate_size]}
