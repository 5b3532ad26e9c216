format: 2
defaults: {rope_theta: 1000000 if text_model == "ministral3" else 10000}
let:
  assumed_tie: false
  reads_rope_parameters: text_model == "ministral3"
  window: >-
    null if "sliding_attention" in layer_kinds else config["sliding_window"] if "sliding_window" in config
    else 4096 if text_model == "mistral" else null
rules:
  - {require: '"model_type" in get(outer_config, "text_config", [])', why: mlx-lm needs a text_config with a model_type}
  - {block: query_temperature, when: text_model == "ministral3"}
