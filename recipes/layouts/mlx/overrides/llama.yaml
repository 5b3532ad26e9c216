format: 2
let:
  needed: [intermediate_size, rms_norm_eps]
  assumed_tie: true
  attention_biases: null
  reads_head_dim: true
  scales_rope: true
  reads_layer_types: true
  layer_kinds: get(config, "layer_types", ["full_attention"])
rules:
  - when: reads_layer_types
    rules:
      - {require: '"full_attention" in layer_kinds', why: mlx-lm needs a layer of full attention in layer_types}
      - when: '"sliding_attention" in layer_kinds and outer_config["model_type"] == "llama"'
        warn: mlx-lm gives a window to the sliding layers of layer_types, which transformers ignores
