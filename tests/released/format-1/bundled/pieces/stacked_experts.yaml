# E experts of width M that are stored one by one, stacked in numeric order.
format: 1
rules:
  - stack: {e: E}
    from:
      experts.{e}.gate_proj.weight: [M, H]
      experts.{e}.up_proj.weight: [M, H]
    concat: 1
    to: experts.routed_experts.w13_weight
    shard: 1
  - stack: {e: E}
    from: experts.{e}.down_proj.weight
    shape: [H, M]
    to: experts.routed_experts.w2_weight
    shard: 2
