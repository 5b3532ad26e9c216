format: 2
defaults: {num_experts_per_tok: 8}
let:
  architecture: '"qwen35moe"'
  normalises: true
  mlp_width: get(config, "intermediate_size", null) # No layer has a plain MLP, so a config need not say.
config_from_file: {model_type: '"qwen3_5_moe_text"', intermediate_size: 'get(file_keys, "feed_forward_length", null)'}
rules: [block: gated_routing]
