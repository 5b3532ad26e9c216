# A Mamba-2 mixer of width W, with n heads, g groups of N states, and K taps. A single group is whole on every rank.
format: 2
switches: {with_conv_bias: true, with_projection_bias: false}
let: {channels: W + 2 * g * N}
rules:
  - require: with_conv_bias or g % ranks == 0
    why: vLLM cannot build a Mamba-2 mixer with no convolution bias on more ranks than it has groups
  - require: quantization == "" or g % ranks == 0
    why: vLLM's scales for a Mamba-2 mixer on more ranks than it has groups are not covered; use --dequantize
  - from: in_proj.weight
    shape: [W + channels + n, H]
    shard: &gate_channels_steps
      axis: 0
      parts: [&heads {size: W, units: n}, *heads, &groups {size: g * N, units: g, replicate: g == 1}, *groups, size: n]
  - {from: conv1d.weight, shape: [channels, 1, K], shard: &channels {axis: 0, parts: [*heads, *groups, *groups]}}
  - {when: with_conv_bias, from: conv1d.bias, shape: [channels], shard: *channels, init: [0, 0.2]}
  - {from: A_log, shape: [n], to: A, ops: [neg_exp], shard: 0, init: [0, 0.7]}
  - {from: D, shape: [n], shard: 0}
  - {from: dt_bias, shape: [n], shard: 0, init: [-2, 0.5]}
  - {from: norm.weight, shape: [W], shard: 0}
  - {from: out_proj.weight, shape: [H, W], shard: 1}
  - when: with_projection_bias
    rules:
      - {from: in_proj.bias, shape: [W + channels + n], shard: *gate_channels_steps, init: [0, 0.2]}
      - {from: out_proj.bias, shape: [H], init: [0, 0.2]}
