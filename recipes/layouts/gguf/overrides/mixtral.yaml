format: 2
defaults: {max_position_embeddings: 131072, rms_norm_eps: 1e-5, rope_theta: 1e6, num_experts_per_tok: 2}
let:
  architecture: '"llama"'
  turns_neighbours: true
  with_vocabulary_size: true
  with_rotated_size: true
  with_expert_width: false
  scaling_types: [default, linear, yarn, llama3]
  window: get(config, "sliding_window", null)
config_from_file: {model_type: '"mixtral"', num_local_experts: 'file_keys["expert_count"]'}
rules: [block: routing]
