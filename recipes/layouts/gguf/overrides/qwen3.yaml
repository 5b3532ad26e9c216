format: 2
let: {architecture: '"qwen3"', with_head_size: true, has_any_head_size: true}
config_from_file: {model_type: '"qwen3"'}
