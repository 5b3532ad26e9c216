# One learned query that attends to a tower's states. It is whole on every rank.
format: 2
rules:
  - {from: probe, shape: [1, 1, H]}
  - {from: attention.in_proj_weight, shape: [3 * H, H]}
  - {from: attention.in_proj_bias, shape: [3 * H], init: [0, 0.2]}
  - {from: attention.out_proj.weight, shape: [H, H]}
  - {from: attention.out_proj.bias, shape: [H], init: [0, 0.2]}
