format: 2
defaults:
  rope_scaling: null
  rope_theta: 10000
  yarn_only_types: [full_attention, sliding_attention]
  use_rope_layers: []
  norm_expert_weight: true
let:
  router_in_float32: true
  router_bias_held_as: '"experts.routed_experts.e_score_correction_bias"'
rules:
  - {drop: ["**.*expert_bias*", "**.*expert_bias*.**"], why: vLLM does not use expert_bias}
  # What it will not load.
  - when: len([i for i in expert_layers if i < L]) == 0
    warn: vLLM needs at least one layer of experts, so it will not load this model
  - when: len([p for p in first(partial_rotary_factors, L) if p not in [0.5, 1]]) > 0
    warn: vLLM takes only 0.5 or 1 in partial_rotary_factors, so it will not load this model
  - when: len([i for i in expert_layers if i < min(L, len(swiglu_limits)) and swiglu_limits[i] not in [null, 0, 7]]) > 0
    warn: vLLM takes only 0 or 7 in swiglu_limits, so it will not load this model
  - when: >-
      get(other, "num_attention_groups", num_attention_groups) != num_attention_groups
      or get(other, "head_dim", head_dim) != head_dim
    warn: vLLM 0.35.0 takes only num_attention_heads from attention_other_setting, so it expects other shapes
  - when: other_type != "sliding_attention" and num_sliding_attention_heads != num_attention_heads
    warn: vLLM 0.35.0 gives attention_other_setting to the sliding layers, whatever its attention_type
  - each: {key: [use_moe_router_bias, need_fp32_gate, norm_expert_weight]}
    when: get(config, key, null) == null
    warn: vLLM 0.35.0 has no default for {key}; set it to true in the config before serving
  # Where it computes another model.
  - each: {kind: [full_attention, sliding_attention]}
    when: kind in first(layer_types, L)
    let:
      layers: "[i for i in range(L) if layer_types[i] == kind]"
      bases: "[rope_theta[i] for i in layers if i < len(rope_theta)] if first(rope_theta, 0) == [] else []"
      shares: "[partial_rotary_factors[i] for i in layers if i < len(partial_rotary_factors)]"
    rules:
      - when: rope_scaling != null and (kind in yarn_only_types) != (kind == "full_attention")
        warn: >-
          vLLM 0.35.0 applies rope_scaling to the full_attention layers alone, where the authors apply it to those in
          yarn_only_types, or to all without that key, so its logits differ. It does obey rope_parameters that are
          given for each layer type
      - when: bases[1:] != bases[:-1] or shares[1:] != shares[:-1]
        warn: >-
          vLLM 0.35.0 gives all {kind} layers the rope_theta and partial_rotary_factors of the first, where the
          authors read them by layer, so its logits differ
  - when: moe_router_activation == "softmax"
    warn: on a CPU, vLLM 0.35.0 leaves the router's bias out of softmax routing, so its logits differ there
  # Where versions or the authors disagree, and the reference follows vLLM 0.35.0.
  - when: mlp_layer_types == null and moe_layers_enum == null and "moe_layer_freq" not in config
    warn: the config has no moe_layers_enum, so experts start at layer 3, as in vLLM 0.35.0; 0.32.0 starts them at 1
  - when: '"layer_types" not in config and get(config, "sliding_window", 0) > 0'
    warn: the config has no layer_types, so no layer has a window, as in vLLM 0.35.0; 0.32.0 gives every second one
  - when: not norm_expert_weight or moe_router_activation != "sigmoid"
    warn: >-
      vLLM and the reference obey norm_expert_weight and moe_router_activation, where the authors' code always takes
      normalised sigmoid scores
  - when: false in first(use_rope_layers, L)
    warn: vLLM and the reference obey use_rope_layers, where the authors' code applies RoPE in every layer
