# Some models add their offset as they run. For the others it is folded into the weight, which then stays in float32.
format: 2
switches: {with_norm_bias: false}
rules:
  - {when: not folds_norm_offset, from: weight, shape: [H]}
  - {when: folds_norm_offset, from: weight, shape: [H], ops: [offset: 1]}
  - {when: with_norm_bias, from: bias, shape: [H]}
