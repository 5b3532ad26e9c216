format: 2
rules:
  - {from: proj.weight, shape: [E, H], affine: router_bits}
  - {from: scale, shape: [H]}
  - {from: per_expert_scale, shape: [E]}
