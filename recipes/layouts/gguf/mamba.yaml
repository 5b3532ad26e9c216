# A Mamba mixer with n heads of size P, N states, K convolution taps and a step of rank R.
format: 2
name: ""
let: {W: n * P}
rules:
  - {from: in_proj.weight, shape: [2 * W, H], to: ssm_in.weight}
  - {from: conv1d.weight, shape: [W, 1, K], ops: [rearrange: W 1 K -> W K, cast: float32], to: ssm_conv1d.weight}
  - {from: bcdt_proj.weight, shape: [2 * N + R, W], to: ssm_x.weight}
  - {from: dt_norm_weight, shape: [R], ops: [cast: float32], to: ssm_dt_norm}
  - {from: B_norm_weight, shape: [N], ops: [cast: float32], to: ssm_b_norm}
  - {from: C_norm_weight, shape: [N], ops: [cast: float32], to: ssm_c_norm}
  - {from: dt_proj.weight, shape: [n, R], to: ssm_dt.weight}
  - {from: dt_bias, shape: [n], ops: [cast: float32], to: ssm_dt.bias}
  - {from: A_log, shape: [n], ops: [neg_exp], to: ssm_a}
  - {from: D, shape: [n], ops: [cast: float32], to: ssm_d}
  - {from: out_proj.weight, shape: [H, W], to: ssm_out.weight}
