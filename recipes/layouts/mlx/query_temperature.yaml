format: 2
rules:
  - each: {key: [rope_theta, llama_4_scaling_beta, original_max_position_embeddings]}
    require: key in get(text, "rope_parameters", [])
    why: mlx-lm needs {key} written out in rope_parameters
