format: 2
defaults: {max_position_embeddings: 128000, rope_theta: 500000, num_experts_per_tok: 4}
let: {architecture: '"qwen3vlmoe"', normalises: true, usual_sections: [24, 20, 20]}
rules:
  - block: uniform_routing
  - block: rope_sections
  - metadata: {n_deepstack_layers: {u32: deep_mergers}}
