# One filter of K taps for each channel. MLX has the taps before the inputs.
format: 2
switches: {with_conv_bias: false}
rules:
  - {from: weight, shape: [channels, 1, K], ops: [rearrange: out in taps -> out taps in]}
  - {when: with_conv_bias, from: bias, shape: [channels]}
