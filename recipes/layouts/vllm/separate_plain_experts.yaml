# Experts with no gate, published one by one. Despite its name, w13 holds only up.
format: 2
rules:
  - {stack: {e: E}, from: "experts.{e}.up_proj.weight", shape: [M, H], to: experts.routed_experts.w13_weight, shard: 1}
  - {stack: {e: E}, from: "experts.{e}.down_proj.weight", shape: [H, M], to: experts.routed_experts.w2_weight, shard: 2}
