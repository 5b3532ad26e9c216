format: 2
rules:
  - {stack: {e: E}, from: "experts.{e}.gate_proj.weight", shape: [M, H], to: ffn_gate_exps.weight}
  - {stack: {e: E}, from: "experts.{e}.up_proj.weight", shape: [M, H], to: ffn_up_exps.weight}
  - {stack: {e: E}, from: "experts.{e}.down_proj.weight", shape: [H, M], to: ffn_down_exps.weight}
