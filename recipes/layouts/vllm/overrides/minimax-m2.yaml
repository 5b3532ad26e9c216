format: 2
let:
  tied_under_both_names: true # vLLM never ties this head.
  router_in_float32: true
  router_bias_held_as: '"e_score_correction_bias"'
  balances_experts: false
  every_stage_needs_experts: false
held: {experts.gate: gate}
rules:
  - require: get(config, "use_routing_bias", false)
    why: vLLM has no place for the router's bias unless the config sets use_routing_bias to true
  - {require: 'not get(config, "attention_bias", false)', why: vLLM would want biases that this model lacks}
  - when: get(config, "scoring_func", null) != "sigmoid"
    warn: vLLM needs scoring_func set to sigmoid, which transformers always uses in this model
