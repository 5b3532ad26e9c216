format: 2
rules:
  - {from: weight, shape: [V, H], affine: true}
