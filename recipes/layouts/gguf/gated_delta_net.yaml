# A gated delta net with g key heads of size N, each serving r of the n value heads of size d; and K taps.
format: 2
name: ""
switches: {inputs_by_group: false} # Published in two tensors that keep each key head's rows together.
let:
  r: n // g
  keys: g * N
  values: n * d
  channels: 2 * keys + values
  # With separate inputs, llama.cpp pairs value head j with key head j % g, so the value heads go from (g r) to (r g).
  heads: "[N if j < 2 * g else d for j in range(2 * g + n)]"
  tiled: "[j if j < 2 * g else 2 * g + j % g * r + j // g - 2 for j in range(2 * g + n)]"
rules:
  - {from: norm.weight, shape: [d], ops: [cast: float32], to: ssm_norm.weight}
  - when: inputs_by_group
    rules:
      - from: in_proj_qkvz.weight
        shape: [channels + values, H]
        ops: [reorder: {axis: 0, parts: [N, N, r * d, r * d], order: [0, 1, 2, 3], groups: g}]
        split: 0
        to: {attn_qkv.weight: channels, attn_gate.weight: values}
      - {from: in_proj_ba.weight, shape: [2 * n, H], to: ssm_ba.weight}
      - from: conv1d.weight
        shape: [channels, 1, K]
        ops: [&flat {rearrange: channels 1 K -> channels K}, cast: float32]
        to: ssm_conv1d.weight
      - {from: A_log, shape: [n], ops: [neg_exp], to: ssm_a}
      - {from: dt_bias, shape: [n], ops: [cast: float32], to: ssm_dt.bias}
      - {from: out_proj.weight, shape: [H, values], to: ssm_out.weight}
  - when: not inputs_by_group
    rules:
      - from: in_proj_qkv.weight
        shape: [channels, H]
        ops: [&tile {reorder: {axis: 0, parts: heads, order: tiled}}]
        to: attn_qkv.weight
      - {from: in_proj_z.weight, shape: [values, H], ops: [rearrange: (g r d) H -> (r g d) H], to: attn_gate.weight}
      - {from: in_proj_b.weight, shape: [n, H], ops: [rearrange: (g r) H -> (r g) H], to: ssm_beta.weight}
      - {from: in_proj_a.weight, shape: [n, H], ops: [rearrange: (g r) H -> (r g) H], to: ssm_alpha.weight}
      - {from: conv1d.weight, shape: [channels, 1, K], ops: [*flat, *tile, cast: float32], to: ssm_conv1d.weight}
      - {from: A_log, shape: [n], ops: [rearrange: (g r) -> (r g), neg_exp], to: ssm_a}
      - {from: dt_bias, shape: [n], ops: [rearrange: (g r) -> (r g), cast: float32], to: ssm_dt.bias}
      - {from: out_proj.weight, shape: [H, values], ops: [rearrange: H (g r d) -> H (r g d)], to: ssm_out.weight}
