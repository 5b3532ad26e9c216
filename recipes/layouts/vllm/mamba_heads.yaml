# What a Mamba mixer publishes head by head.
format: 2
quantized: {reorder_rows: true}
rules:
  # Each head's gate and input rows alternate; vLLM wants all gates, then all inputs.
  - from: in_proj.weight
    shape: [2 * W, H]
    ops: [rearrange: (n part P) H -> (part n P) H]
    shard: {axis: 0, parts: [size: W, size: W]}
  - {from: A_log, shape: [n], to: A, ops: [neg_exp], shard: 0, init: [0, 0.7]}
  - {from: D, shape: [n], shard: 0}
