# Experts that are published stacked, with gate already over up.
format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, 2 * M, H]
    to: experts.routed_experts.w13_weight
    shard: {axis: 1, parts: [{size: M}, {size: M}]}
  - {from: experts.down_proj, shape: [E, H, M], to: experts.routed_experts.w2_weight, shard: 2}
