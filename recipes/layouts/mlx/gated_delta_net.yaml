format: 2
switches: {inputs_by_group: false}
let: {keys: g * N, values: n * d}
rules:
  - when: inputs_by_group
    rules:
      - {from: in_proj_qkvz.weight, shape: [2 * keys + 2 * values, H], affine: true}
      - {from: in_proj_ba.weight, shape: [2 * n, H], affine: true}
  - when: not inputs_by_group
    rules:
      - {from: in_proj_qkv.weight, shape: [2 * keys + values, H], affine: true}
      - {from: in_proj_z.weight, shape: [values, H], affine: true}
      - {each: {part: [b, a]}, from: "in_proj_{part}.weight", shape: [n, H], affine: true}
  - {block: convolution, let: {channels: 2 * keys + values}, under: conv1d}
  - {each: {name: [dt_bias, A_log]}, from: "{name}", shape: [n]}
  - {from: norm.weight, shape: [d]}
  - {from: out_proj.weight, shape: [H, values], affine: true}
