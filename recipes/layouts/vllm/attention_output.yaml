# What follows the heads in every kind of attention. An `input_major` matrix is published transposed.
format: 2
switches: {with_output_bias: false, input_major: false, with_attention_buffers: true}
rules:
  - {when: not input_major, from: o_proj.weight, shape: [H, Q * P], shard: 1}
  - {when: input_major, from: o_proj.weight, shape: [Q * P, H], ops: [rearrange: in out -> out in], shard: 1}
  - {when: with_output_bias, from: o_proj.bias, shape: [H], init: [0, 0.2]}
  - {block: attention_buffers, when: with_attention_buffers}
