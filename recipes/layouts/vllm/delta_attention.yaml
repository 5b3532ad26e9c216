# Kimi Delta Attention with n heads of size d and a convolution of K taps.
format: 2
quantized:
  partial_blocks: {fp8: [in_proj_qkvgfab.weight]} # b has one row for each head.
let: {W: n * d}
rules:
  # Despite its name the target holds no g, and b comes before f_a, which every rank holds whole.
  - from:
      q_proj.weight: [W, H]
      k_proj.weight: [W, H]
      v_proj.weight: [W, H]
      b_proj.weight: [n, H]
      f_a_proj.weight: [d, H]
    concat: 0
    to: in_proj_qkvgfab.weight
    shard: {axis: 0, parts: [units: n, units: n, units: n, units: n, {units: 1, replicate: true}]}
  - forms:
      depthwise_conv:
        - from: {q_conv1d.weight: [W, 1, K], k_conv1d.weight: [W, 1, K], v_conv1d.weight: [W, 1, K]}
          concat: 0
          ops: [cast: float32]
          to: conv1d.weight
          shard: 0
      flat_conv:
        - from: {q_conv1d.weight: [W, K], k_conv1d.weight: [W, K], v_conv1d.weight: [W, K]}
          concat: 0
          ops: [cast: float32, rearrange: rows K -> rows 1 K]
          to: conv1d.weight
          shard: {axis: 0, parts: [size: W, size: W, size: W]}
  - forms:
      flat_decay:
        - {from: a_log_bias, shape: [n], ops: [cast: float32], to: A_log, shard: 0, init: [0, 0.5]}
      nested_decay:
        - from: a_log_bias
          shape: [1, 1, n, 1]
          ops: [cast: float32, rearrange: 1 1 n 1 -> n]
          to: A_log
          shard: 0
          init: [0, 0.5]
  - {from: dt_bias, shape: [W], ops: [cast: float32], shard: 0, init: [-2, 0.5]}
  - {from: f_b_proj.weight, shape: [W, d], shard: 0}
  - {from: g_a_proj.weight, shape: [d, H]}
  - {from: g_b_proj.weight, shape: [W, d], shard: 0}
  - {from: o_norm.weight, shape: [d]}
  - {from: o_proj.weight, shape: [H, W], shard: 1}
