format: 2
let: {half: P // 2, pair: 2}
rules:
  - when: turns_neighbours
    rules:
      - from: wq.weight
        shape: [Q * P, H]
        ops: [rearrange: (Q half pair) H -> (Q pair half) H]
        to: q_proj.weight
      - from: wk.weight
        shape: [G * P, H]
        ops: [rearrange: (G half pair) H -> (G pair half) H]
        to: k_proj.weight
  - when: not turns_neighbours
    rules:
      - {from: wq.weight, shape: [Q * P, H], to: q_proj.weight}
      - {from: wk.weight, shape: [G * P, H], to: k_proj.weight}
  - {from: wv.weight, shape: [G * P, H], to: v_proj.weight}
