# One of mlx-lm's Linear modules. Each is quantised, in `bits` if that is a number.
format: 2
switches: {with_bias: false, input_major: false, bits: true}
rules:
  - {when: not input_major, from: weight, shape: [outputs, inputs], affine: bits}
  - {when: input_major, from: weight, shape: [inputs, outputs], ops: [rearrange: in out -> out in], affine: bits}
  - {when: with_bias, from: bias, shape: [outputs]}
