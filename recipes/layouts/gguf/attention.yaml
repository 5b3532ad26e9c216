# Q query heads and G key/value heads of size P.
format: 2
name: ""
switches:
  query_rows: Q * P
  with_qkv_bias: false
  with_output_bias: false
  with_head_norms: false
  turns_neighbours: false # llama.cpp then turns adjacent rows of a head, where transformers turns j with j + P/2.
  reads_output_bias: false
let: {pair: 2, half: P // 2}
rules:
  - require: reads_output_bias or not with_output_bias
    why: llama.cpp has no bias on this model's attention output
  - each: {part: [q, k]}
    let: {rows: query_rows if part == "q" else G * P}
    under: {from: "{part}_proj", to: "attn_{part}"}
    rules:
      - {when: not turns_neighbours, from: weight, shape: [rows, H]}
      - {when: with_qkv_bias and not turns_neighbours, from: bias, shape: [rows], ops: [cast: float32]}
      - when: turns_neighbours
        from: weight
        shape: [rows, H]
        ops: [rearrange: (head pair half) H -> (head half pair) H]
      - when: with_qkv_bias and turns_neighbours
        from: bias
        shape: [rows]
        ops: [rearrange: (head pair half) -> (head half pair), cast: float32]
  - {from: v_proj.weight, shape: [G * P, H], to: attn_v.weight}
  - {when: with_qkv_bias, from: v_proj.bias, shape: [G * P], ops: [cast: float32], to: attn_v.bias}
  - {from: o_proj.weight, shape: [H, Q * P], to: attn_output.weight}
  - {when: with_output_bias, from: o_proj.bias, shape: [H], ops: [cast: float32], to: attn_output.bias}
  - each: {part: [q, k]}
    when: with_head_norms
    let: {gain_size: P}
    under: {from: "{part}_norm", to: "attn_{part}_norm"}
    rules: [block: gain]
