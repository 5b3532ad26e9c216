# This version keeps the input's rows as published, and holds A and D for each channel.
format: 2
rules:
  - {from: in_proj.weight, shape: [2 * W, H]}
  - {from: A_log, shape: [n], to: A, ops: [neg_exp, repeat: n -> (n P) N], init: [0, 0.7]}
  - {from: D, shape: [n], ops: [repeat: n -> (n P)]}
