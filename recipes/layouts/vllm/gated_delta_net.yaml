# A gated delta net with g key heads of size N, n value heads of size d, and K taps.
format: 2
switches:
  inputs_by_group: false # Published in two tensors that keep each key head's rows together, and cut that way.
let: {keys: g * N, values: n * d}
rules:
  - when: inputs_by_group
    rules:
      - {from: in_proj_qkvz.weight, shape: [2 * keys + 2 * values, H], shard: &by_groups {axis: 0, parts: [units: g]}}
      - {from: in_proj_ba.weight, shape: [2 * n, H], shard: *by_groups}
  - when: not inputs_by_group
    rules:
      - from: {in_proj_qkv.weight: [2 * keys + values, H], in_proj_z.weight: [values, H]}
        concat: 0
        to: in_proj_qkvz.weight
        shard: {axis: 0, parts: [&keys {size: keys, units: g}, *keys, &values {size: values, units: n}, *values]}
      - {from: {in_proj_b.weight: [n, H], in_proj_a.weight: [n, H]}, concat: 0, to: in_proj_ba.weight, shard: 0}
  - {from: conv1d.weight, shape: [2 * keys + values, 1, K], shard: {axis: 0, parts: [*keys, *keys, *values]}}
  - {from: A_log, shape: [n], ops: [cast: float32], shard: 0, init: [0, 0.5]}
  - {from: dt_bias, shape: [n], shard: 0, init: [-2, 0.5]}
  - {from: norm.weight, shape: [d]}
  - {from: out_proj.weight, shape: [H, values], shard: 1}
