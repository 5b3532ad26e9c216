format: 2
rules:
  - {from: weight, shape: [Q, H], affine: true}
