format: 2
rules:
  - {from: q_norm.weight, shape: [Q * P]}
  - {from: k_norm.weight, shape: [G * P]}
