# A gated MLP of width I that is published with gate over up.
format: 2
rules:
  - {from: gate_up_proj.weight, shape: [2 * I, H], shard: {axis: 0, parts: [size: I, size: I]}}
  - {from: down_proj.weight, shape: [H, I], shard: 1}
