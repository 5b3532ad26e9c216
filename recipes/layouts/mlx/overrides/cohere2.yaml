format: 2
defaults: {rope_theta: 10000}
let: {needed: [intermediate_size, num_key_value_heads], assumed_base: 50000}
rules:
  - {block: window_pattern, let: {pattern: 'get(config, "sliding_window_pattern", 4)'}}
  - {when: P != 128, state: {head_dim: P}}
