# The same, with a gain for each head of q and of k.
format: 2
name: ""
rules:
  - block: packed_attention
  - {from: q_weight, shape: [Q, P], ops: [cast: float32], to: attn_q_norm.weight}
  - {from: k_weight, shape: [G, P], ops: [cast: float32], to: attn_k_norm.weight}
