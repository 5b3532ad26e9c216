# A Mamba mixer with n heads of size P, N states, K convolution taps and a step of rank R.
format: 2
let: {W: n * P}
rules:
  - {from: conv1d.weight, shape: [W, 1, K], shard: 0}
  - {from: bcdt_proj.weight, shape: [2 * N + R, W], shard: 1}
  - {from: dt_norm_weight, shape: [R], to: dt_norm.weight}
  - {each: {part: [B, C]}, from: "{part}_norm_weight", shape: [N], to: "{part}_norm.weight"}
  - {from: dt_proj.weight, shape: [n, R], shard: 0}
  - {from: dt_bias, shape: [n], shard: 0, init: [-2, 0.5]}
  - {from: out_proj.weight, shape: [H, W], shard: 1}
  - block: mamba_heads
