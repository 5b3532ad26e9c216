format: 2
rules:
  - {from: experts.w1, shape: [E, M, H], unstack: {e: E}, to: "experts.{e}.gate_proj.weight"}
  - {from: experts.w3, shape: [E, M, H], unstack: {e: E}, to: "experts.{e}.up_proj.weight"}
  - {from: experts.w2, shape: [E, H, M], unstack: {e: E}, to: "experts.{e}.down_proj.weight"}
