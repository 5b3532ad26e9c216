# One number that scales a layer's output.
format: 2
rules:
  - {from: layer_scalar, shape: [1]}
