# Experts that are published stacked and with inputs first, gate beside up.
format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: &transpose [rearrange: E in out -> E out in]
    to: experts.routed_experts.w13_weight
    shard: {axis: 1, parts: [size: M, size: M]}
  - {from: experts.down_proj, shape: [E, M, H], ops: *transpose, to: experts.routed_experts.w2_weight, shard: 2}
