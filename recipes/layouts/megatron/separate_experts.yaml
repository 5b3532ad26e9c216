format: 2
name: experts.experts
rules:
  - from: linear_fc1.weight
    shape: [E, 2 * M, H]
    split: 1
    unstack: {e: E}
    to: {"experts.{e}.gate_proj.weight": M, "experts.{e}.up_proj.weight": M}
  - {from: linear_fc2.weight, shape: [E, H, M], unstack: {e: E}, to: "experts.{e}.down_proj.weight"}
