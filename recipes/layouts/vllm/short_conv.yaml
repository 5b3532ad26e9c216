# A gated convolution of K taps. Its input projection holds two gates and the signal.
format: 2
name: short_conv
switches: {with_conv_bias: false}
rules:
  - {from: in_proj.weight, shape: [3 * H, H], shard: &by_parts {axis: 0, parts: [size: H, size: H, size: H]}}
  - {from: conv.weight, shape: [H, 1, K], shard: 0}
  - {from: out_proj.weight, shape: [H, H], shard: 1}
  - when: with_conv_bias
    rules:
      - {from: in_proj.bias, shape: [3 * H], shard: *by_parts, init: [0, 0.2]}
      - {from: conv.bias, shape: [H], shard: 0, init: [0, 0.2]}
      - {from: out_proj.bias, shape: [H], init: [0, 0.2]}
