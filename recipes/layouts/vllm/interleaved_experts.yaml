# Experts with biases, published stacked and with inputs first. Gate and up alternate, in vLLM too.
format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: &transpose [rearrange: E in out -> E out in]
    to: experts.routed_experts.w13_weight
    shard: &by_pairs {axis: 1, parts: [units: M]}
  - from: experts.gate_up_proj_bias
    shape: [E, 2 * M]
    to: experts.routed_experts.w13_bias
    shard: *by_pairs
  - {from: experts.down_proj, shape: [E, M, H], ops: *transpose, to: experts.routed_experts.w2_weight, shard: 2}
  - {from: experts.down_proj_bias, shape: [E, H], to: experts.routed_experts.w2_bias, shard: first}
