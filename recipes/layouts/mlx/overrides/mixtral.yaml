format: 2
defaults: {rope_theta: 1000000}
let: {needed: [], assumed_base: 1000000, window: 'get(config, "sliding_window", null)'}
rules:
  - {when: E != 8, state: {num_local_experts: E}}
