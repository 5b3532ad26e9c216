format: 2
name: routed_experts
rules:
  - from: w13.weight
    shape: [E, 2, M, H]
    ops: [rearrange: E two M H -> E (two M) H]
    split: 1
    unstack: {e: E}
    to: {"experts.{e}.gate_proj.weight": M, "experts.{e}.up_proj.weight": M}
  - {from: w2.weight, shape: [E, H, M], unstack: {e: E}, to: "experts.{e}.down_proj.weight"}
