# One gate for each of Q heads.
format: 2
name: attn_gate
rules: [{from: weight, shape: [Q, H]}]
