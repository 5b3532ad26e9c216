format: 2
name: routed_experts.inner_experts
rules:
  - {from: w1_EFD, shape: [E, M, H], unstack: {e: E}, to: "experts.{e}.gate_proj.weight"}
  - {from: w3_EFD, shape: [E, M, H], unstack: {e: E}, to: "experts.{e}.up_proj.weight"}
  - {from: w2_EDF, shape: [E, H, M], unstack: {e: E}, to: "experts.{e}.down_proj.weight"}
