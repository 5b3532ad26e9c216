format: 2
let:
  router_in_float32: true
  router_bias_held_as: '"experts.routed_experts.e_score_correction_bias"'
rules:
  - {drop: ["**.*expert_bias*", "**.*expert_bias*.**"], why: vLLM does not use expert_bias}
  - when: num_attention_groups == 1 or len([i for i in expert_layers if i < L]) == 0
    warn: vLLM needs more than one key/value head and at least one layer of experts, so it will not load this model
  - when: len([p for p in first(partial_rotary_factors, L) if p not in [0.5, 1]]) > 0
    warn: vLLM takes only 0.5 or 1 in partial_rotary_factors, so it will not load this model
  - when: len([i for i in expert_layers if i < min(L, len(swiglu_limits)) and swiglu_limits[i] not in [null, 0, 7]]) > 0
    warn: vLLM takes only 0 or 7 in swiglu_limits, so it will not load this model
  - each: {key: [num_attention_groups, head_dim]}
    when: get(other, key, config[key]) != config[key]
    warn: vLLM 0.35.0 takes only num_attention_heads from attention_other_setting, so it expects other shapes
