# Some models add their offset as they run. For the others it is folded into the weight, which then stays in float32.
format: 2
switches: {norm_offset: 0, norm_spread: 0.1, with_norm_bias: false}
rules:
  - {when: not folds_norm_offset, from: weight, shape: [H], init: [0 if norm_offset else 1, norm_spread]}
  - {when: folds_norm_offset, from: weight, shape: [H], ops: [offset: norm_offset], init: [0, norm_spread]}
  - {when: with_norm_bias, from: bias, shape: [H]}
