format: 2
name: attention
switches: {with_qkv_bias: false, with_output_bias: false, with_head_norms: false}
rules:
  - {require: not with_qkv_bias and not with_output_bias, why: this layout has no biases}
  - block: queries_keys_values
  - {from: wo.weight, shape: [H, Q * P], to: o_proj.weight}
  - {when: with_head_norms, from: q_norm.weight, shape: [P]}
  - {when: with_head_norms, from: k_norm.weight, shape: [P]}
