# Q query heads and G key/value heads of size P. vLLM holds q, k and v in one tensor.
format: 2
switches:
  query_rows: Q * P
  with_qkv_bias: false
  with_output_bias: false
  with_head_norms: false
  with_attention_buffers: true
  norm_offset: 0
rules:
  - from: {q_proj.weight: [query_rows, H], k_proj.weight: [G * P, H], v_proj.weight: [G * P, H]}
    concat: 0
    to: qkv_proj.weight
    shard: &by_heads
      axis: 0
      parts: [{units: Q}, {units: G, replicate: true}, {units: G, replicate: true}]
  - when: with_qkv_bias
    from: {q_proj.bias: [query_rows], k_proj.bias: [G * P], v_proj.bias: [G * P]}
    concat: 0
    to: qkv_proj.bias
    shard: *by_heads
    init: [0, 0.2]
  - {from: o_proj.weight, shape: [H, Q * P], shard: 1}
  - {when: with_output_bias, from: o_proj.bias, shape: [H], init: [0, 0.2]}
  - {when: with_head_norms, from: q_norm.weight, shape: [P], init: &gain [0 if norm_offset else 1, 0.1]}
  - {when: with_head_norms, from: k_norm.weight, shape: [P], init: *gain}
  - {block: attention_buffers, when: with_attention_buffers}
