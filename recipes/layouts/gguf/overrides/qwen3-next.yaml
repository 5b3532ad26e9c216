format: 2
defaults: {num_experts_per_tok: 10, norm_topk_prob: true}
let: {architecture: '"qwen3next"', normalises: norm_topk_prob}
config_from_file: {model_type: '"qwen3_next"'}
rules: [block: gated_routing]
