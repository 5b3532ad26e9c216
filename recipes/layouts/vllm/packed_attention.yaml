# Attention that is published with all of q, then k, then v in one tensor.
format: 2
switches:
  with_qkv_bias: false
  input_major: false
  qkv_is_cut_plainly: false # vLLM then gathers the ranks' results before it parts them.
let: {rows: (Q + 2 * G) * P}
rules:
  - when: not qkv_is_cut_plainly
    rules:
      - when: not input_major
        from: qkv_proj.weight
        shape: [rows, H]
        shard: &by_heads
          axis: 0
          parts: [{size: Q * P, units: Q}, &kv {size: G * P, units: G, replicate: true}, *kv]
      - when: input_major
        from: qkv_proj.weight
        shape: [H, rows]
        ops: [rearrange: in out -> out in]
        shard: *by_heads
      - {when: with_qkv_bias, from: qkv_proj.bias, shape: [rows], shard: *by_heads, init: [0, 0.2]}
  - when: qkv_is_cut_plainly
    rules:
      - {from: qkv_proj.weight, shape: [rows, H], shard: &plainly {axis: 0, parts: [units: Q]}}
      - {when: with_qkv_bias, from: qkv_proj.bias, shape: [rows], shard: *plainly, init: [0, 0.2]}
  - block: attention_output
