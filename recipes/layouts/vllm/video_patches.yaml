# From patches of T frames, each of S by S pixels with C channels.
format: 2
switches: {with_patch_bias: false}
rules:
  - {from: weight, shape: [H, C, T, S, S], init: [0, 1 / sqrt(C * T * S * S)]}
  - {when: with_patch_bias, from: bias, shape: [H], init: [0, 0.2]}
