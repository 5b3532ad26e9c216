# Attention whose values are its keys before their norm. vLLM holds k twice.
format: 2
quantized: {reorder_rows: true}
let: {twice: 2}
rules:
  - from:
      q_proj.weight: [Q * P, H]
      k_proj.weight: {shape: [G * P, H], ops: [repeat: rows H -> (twice rows) H]}
    concat: 0
    to: qkv_proj.weight
    shard: &by_heads
      axis: 0
      parts: [{size: Q * P, units: Q}, &kv {size: G * P, units: G, replicate: true}, *kv]
  - when: with_qkv_bias
    from:
      q_proj.bias: [Q * P]
      k_proj.bias: {shape: [G * P], ops: [repeat: rows -> (twice rows)]}
    concat: 0
    to: qkv_proj.bias
    shard: *by_heads
    init: [0, 0.2]
  - {when: with_head_norms, each: {side: [q, k]}, from: "{side}_norm.weight", shape: [P]}
  - block: attention_output
