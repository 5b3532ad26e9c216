format: 2
defaults: {num_experts_per_tok: 8, norm_topk_prob: false, use_sliding_window: false}
let:
  architecture: '"qwen3moe"'
  normalises: norm_topk_prob
  window: null if not use_sliding_window else config["sliding_window"] if "sliding_window" in config else 4096
config_from_file: {model_type: '"qwen3_moe"', norm_topk_prob: true}
rules:
  - block: uniform_routing
  - {when: backwards, metadata: {rope.dimension_sections: {ignore: true}, n_deepstack_layers: {ignore: true}}}
