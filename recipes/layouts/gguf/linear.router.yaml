# A router that is a plain linear layer, with a bias.
format: 2
name: ffn_gate_inp
rules:
  - {from: weight, shape: [outputs, inputs], ops: [cast: float32]}
  - {when: with_bias, from: bias, shape: [outputs], ops: [cast: float32]}
