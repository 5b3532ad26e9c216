# Experts with no gate, published stacked. Despite its name, w13 holds only up.
format: 2
rules:
  - {from: experts.up_proj, shape: [E, M, H], to: experts.routed_experts.w13_weight, shard: 1}
  - {from: experts.down_proj, shape: [E, H, M], to: experts.routed_experts.w2_weight, shard: 2}
