format: 2
let: {W: n * P}
rules:
  - {from: in_proj.weight, shape: [2 * W, H], affine: true}
  - {block: convolution, let: {channels: W}, under: conv1d}
  - {from: bcdt_proj.weight, shape: [2 * N + R, W], affine: true}
  - {from: dt_norm_weight, shape: [R]}
  - {each: {part: [B, C]}, from: "{part}_norm_weight", shape: [N]}
  - {from: dt_proj.weight, shape: [n, R], affine: true}
  - {each: {name: [dt_bias, A_log, D]}, from: "{name}", shape: [n]}
  - {from: out_proj.weight, shape: [H, W], affine: true}
