# For each key head: its query heads, then k, then v.
format: 2
let: {half: P // 2, pair: 2}
rules:
  - when: turns_neighbours
    from: wqkv.weight
    shape: [(Q + 2 * G) * P, H]
    ops: &ungroup [reorder: {axis: 0, parts: [Q // G * P, P, P], order: [0, 1, 2], groups: G}]
    split: 0
    to:
      q_proj.weight: {size: Q * P, ops: [rearrange: (Q half pair) H -> (Q pair half) H]}
      k_proj.weight: {size: G * P, ops: [rearrange: (G half pair) H -> (G pair half) H]}
      v_proj.weight: G * P
  - when: not turns_neighbours
    from: wqkv.weight
    shape: [(Q + 2 * G) * P, H]
    ops: *ungroup
    split: 0
    to: {q_proj.weight: Q * P, k_proj.weight: G * P, v_proj.weight: G * P}
