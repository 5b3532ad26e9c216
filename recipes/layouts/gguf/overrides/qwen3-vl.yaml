format: 2
defaults: {max_position_embeddings: 128000, rope_theta: 500000}
let: {architecture: '"qwen3vl"', window: null, usual_sections: [24, 20, 20]}
rules:
  - block: rope_sections
  - metadata: {n_deepstack_layers: {u32: deep_mergers}}
