format: 2
rules:
  - {from: layer_scalar, shape: [1]}
