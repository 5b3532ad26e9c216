# A gated MLP of width I, with gate over up in one tensor.
format: 1
rules:
  - from: {gate_proj.weight: [I, H], up_proj.weight: [I, H]}
    concat: 0
    to: gate_up_proj.weight
    shard: 0
  - {from: down_proj.weight, shape: [H, I], shard: 1}
