# Read only: the text half of mistral3, where that is a Ministral 3.
format: 2
let: {architecture: '"mistral3"'}
config_from_file:
  model_type: '"ministral3"'
  rope_scaling.mscale: 1.0 if "rope.scaling.yarn_log_multiplier" in file_keys else null
  rope_scaling.mscale_all_dim: get(file_keys, "rope.scaling.yarn_log_multiplier", null)
  rope_scaling.llama_4_scaling_beta: file_keys["attention.temperature_scale"]
rules: [block: query_temperature]
