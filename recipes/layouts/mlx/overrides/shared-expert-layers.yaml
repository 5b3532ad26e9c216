format: 2
let: {head: '"always"', attention_biases: null, reads_head_dim: true}
rules:
  - require: get(config, "n_shared_experts", 1) != 0
    why: mlx-lm takes an n_shared_experts of null for none, and not 0
