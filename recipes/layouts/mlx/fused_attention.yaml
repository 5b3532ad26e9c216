format: 2
rules:
  - block: packed_attention
  - {from: q_weight, shape: [Q, P]}
  - {from: k_weight, shape: [G, P]}
