# A norm with gains of its own for each query head and each key head.
format: 2
rules:
  - {from: q_norm.weight, shape: [Q, P], shard: 0, init: [1, 0.1]}
  - {from: k_norm.weight, shape: [G, P], shard: {axis: 0, parts: [replicate: true]}, init: [1, 0.1]}
