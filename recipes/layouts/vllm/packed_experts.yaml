# Experts that are published stacked, with a tensor for each of gate, up and down.
format: 2
rules:
  - from: {gate_proj.weight: [E, M, H], up_proj.weight: [E, M, H]}
    concat: 1
    to: experts.routed_experts.w13_weight
    shard: 1
  - {from: down_proj.weight, shape: [E, H, M], to: experts.routed_experts.w2_weight, shard: 2}
