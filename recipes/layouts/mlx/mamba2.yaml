format: 2
let: {channels: W + 2 * g * N, with_bias: with_projection_bias}
rules:
  - {block: linear, let: {inputs: H, outputs: W + channels + n}, under: in_proj}
  - {block: convolution, under: conv1d}
  - {each: {name: [dt_bias, A_log, D]}, from: "{name}", shape: [n]}
  - {from: norm.weight, shape: [W]}
  - {block: linear, let: {inputs: W, outputs: H}, under: out_proj}
