# No tensor: what llama.cpp would load, and then compute otherwise than the config says.
format: 2
switches:
  activation: get(config, "hidden_act", "silu")
  engine_activations: [silu, swish]
  window: null # Where the model has one and llama.cpp's code for it has none.
  scaling_types: [default, linear, yarn]
  reads_yarn_betas: false
  reads_yarn_mscale: false
  with_partial_rope: false
  has_default_scaling: false
rules:
  - require: quantization == ""
    why: GGUF cannot hold {quantization} codes. Add --dequantize, and --quantize q8_0 for a file of about their size
  - require: model_dtype != "float64"
    why: llama.cpp does not compute with float64. Add --dtype float32
  - {require: L <= 512 and E <= 512, why: llama.cpp takes at most 512 layers and 512 experts}
  - require: activation in engine_activations
    why: llama.cpp always uses {engine_activations[0]} in this model, and has no key for {activation}
  - require: window == null or window >= max_position_embeddings
    why: >-
      llama.cpp ignores this model's sliding window, so its logits would differ after {window} tokens. For a file that
      is right up to there, give a --config with max_position_embeddings {window}
  - require: '"rope_parameters" not in config'
    why: >-
      the config has both rope_scaling and rope_parameters. Loaders then read rope_scaling alone, and lose
      {config["rope_parameters"]}. Put all that is meant under one of the two
  - require: scaling_type in scaling_types
    why: llama.cpp has no RoPE scaling of the type {scaling_type} for this model
  - require: with_partial_rope or get(config, "partial_rotary_factor", 1) == 1
    why: llama.cpp turns whole heads in this model, so partial_rotary_factor must be 1
  - require: not has_default_scaling or "rope_parameters" in own_config or scaling != null
    why: without RoPE settings, transformers assumes a YaRN scaling for this model. State the one that is meant
  - require: get(scaling, "original_max_position_embeddings", original_context) == original_context
    why: original_max_position_embeddings has one value at the top of the config and another in the RoPE settings
  - when: scaling_type == "yarn"
    rules:
      - require: reads_yarn_betas or (get(scaling, "beta_fast", 32) == 32 and get(scaling, "beta_slow", 1) == 1)
        why: llama.cpp always takes YaRN's beta_fast as 32 and beta_slow as 1 in this model
      - require: get(scaling, "attention_factor", null) == null
        why: llama.cpp works out YaRN's attention_factor itself, and ignores the config's
      - require: reads_yarn_mscale or get(scaling, "mscale", 0) == 0 or get(scaling, "mscale_all_dim", 0) == 0
        why: llama.cpp ignores YaRN's mscale and mscale_all_dim in this model
      - when: not get(scaling, "truncate", true)
        warn: llama.cpp b9222 rounds the ends of YaRN's ramp though truncate is false, so its logits differ
