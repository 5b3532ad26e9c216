format: 2
let: {with_bias: with_conv_bias}
rules:
  - {block: linear, let: {inputs: H, outputs: 3 * H}, under: in_proj}
  - {block: convolution, let: {channels: H}, under: conv}
  - {block: linear, let: {inputs: H, outputs: H}, under: out_proj}
