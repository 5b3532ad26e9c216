# linear_qkv holds, for each key head: its query heads, then k, then v.
format: 2
name: self_attention
switches: {with_qkv_bias: false, with_output_bias: false, with_head_norms: false}
let: {rows: (Q + 2 * G) * P, half: P // 2, pair: 2}
rules:
  - {from: linear_proj.weight, shape: [H, Q * P], to: o_proj.weight}
  - {when: with_output_bias, from: linear_proj.bias, shape: [H], to: o_proj.bias}
  - when: not turns_neighbours
    rules:
      - from: linear_qkv.weight
        shape: [rows, H]
        ops: &ungroup [reorder: {axis: 0, parts: [Q // G * P, P, P], order: [0, 1, 2], groups: G}]
        split: 0
        to: {q_proj.weight: Q * P, k_proj.weight: G * P, v_proj.weight: G * P}
      - when: with_qkv_bias
        from: linear_qkv.bias
        shape: [rows]
        ops: *ungroup
        split: 0
        to: {q_proj.bias: Q * P, k_proj.bias: G * P, v_proj.bias: G * P}
      - each: {part: [q, k]}
        when: with_head_norms
        under: {from: "{part}_layernorm", to: "{part}_norm"}
        rules: [{block: gain, let: {key: '"weight"', width: P}}]
  # RoPE turns adjacent rows, where transformers turns row j with row j + P/2. Biases and gains move with their rows.
  - when: turns_neighbours
    rules:
      - from: linear_qkv.weight
        shape: [rows, H]
        ops: *ungroup
        split: 0
        to:
          q_proj.weight: {size: Q * P, ops: [rearrange: (Q half pair) H -> (Q pair half) H]}
          k_proj.weight: {size: G * P, ops: [rearrange: (G half pair) H -> (G pair half) H]}
          v_proj.weight: G * P
      - when: with_qkv_bias
        from: linear_qkv.bias
        shape: [rows]
        ops: *ungroup
        split: 0
        to:
          q_proj.bias: {size: Q * P, ops: [rearrange: (Q half pair) -> (Q pair half)]}
          k_proj.bias: {size: G * P, ops: [rearrange: (G half pair) -> (G pair half)]}
          v_proj.bias: G * P
      - each: {part: [q, k]}
        when: with_head_norms
        under: {from: "{part}_layernorm", to: "{part}_norm"}
        rules:
          - {when: not gains_from_zero, from: weight, shape: [P], ops: [rearrange: (half pair) -> (pair half)]}
          - {when: gains_from_zero, from: weight, shape: [P], ops: [rearrange: (half pair) -> (pair half), offset: 1]}
