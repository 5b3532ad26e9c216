# Attention that is published in one tensor, in G groups: each has its query heads, then its key and its value.
format: 2
quantized: {reorder_rows: true}
switches: {with_qkv_bias: false, qkv_stays_grouped: false}
let: {rows: (Q + 2 * G) * P}
rules:
  - when: not qkv_stays_grouped
    rules:
      - from: qkv_proj.weight
        shape: [rows, H]
        ops: &ungroup [reorder: {axis: 0, groups: G, parts: [Q // G * P, P, P], order: [0, 1, 2]}]
        shard: &by_heads
          axis: 0
          parts: [{size: Q * P, units: Q}, &kv {size: G * P, units: G, replicate: true}, *kv]
      - {when: with_qkv_bias, from: qkv_proj.bias, shape: [rows], ops: *ungroup, shard: *by_heads, init: [0, 0.2]}
  - when: qkv_stays_grouped
    rules:
      - {from: qkv_proj.weight, shape: [rows, H], shard: &by_groups {axis: 0, parts: [units: G]}}
      - {when: with_qkv_bias, from: qkv_proj.bias, shape: [rows], shard: *by_groups, init: [0, 0.2]}
  - block: attention_output
