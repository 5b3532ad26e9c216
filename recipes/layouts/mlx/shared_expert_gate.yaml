format: 2
rules:
  - {from: weight, shape: [1, H], affine: router_bits}
