# No tensor: where vLLM reads the config's RoPE settings otherwise than transformers does.
format: 2
let:
  scaling: get(config, "rope_scaling", null)
  kind: get(scaling, "rope_type", "default")
rules:
  - require: '"rope_parameters" not in config'
    why: >-
      the config has both rope_scaling and rope_parameters. Loaders then read rope_scaling alone, and lose
      {config["rope_parameters"]}. Put all that is meant under one of the two
  - each: {key: [attn_factor, extrapolation_factor, apply_yarn_scaling]}
    when: kind == "yarn" and get(scaling, key, 1) != 1
    warn: >-
      vLLM 0.26.0 applies the RoPE setting {key}, so its logits differ; 0.32.0 and 0.35.0 ignore it, as transformers does
  - each: {key: [rope_dim, use_fope, alpha, max_trained_positions]}
    when: get(scaling, key, 0) != 0 and (kind == "dynamic" or key in ["rope_dim", "use_fope"])
    warn: vLLM applies the RoPE setting {key}, which transformers ignores, so its logits may differ
  - when: kind == "longrope"
    warn: >-
      with a --max-model-len past original_max_position_embeddings, vLLM uses long_factor on every input, where
      transformers uses it on longer inputs only
  - when: get(config, "dual_chunk_attention_config", null) != null
    warn: vLLM 0.35.0 and transformers ignore dual_chunk_attention_config; 0.32.0 applies it past the first chunk
