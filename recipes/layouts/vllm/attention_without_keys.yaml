# Attention that reads an earlier layer's keys and values.
format: 2
rules:
  - {from: q_proj.weight, shape: [Q * P, H], shard: &by_heads {axis: 0, parts: [units: Q]}}
  - {when: with_qkv_bias, from: q_proj.bias, shape: [Q * P], shard: *by_heads, init: [0, 0.2]}
  - {when: with_head_norms, from: q_norm.weight, shape: [P]}
  - {drop: [k_proj.*, v_proj.*, k_norm.weight], why: this layer reads an earlier layer's keys and values}
  - block: attention_output
