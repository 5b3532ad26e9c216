format: 2
rules:
  - {stack: {e: E}, from: "experts.{e}.gate_proj.weight", shape: [M, H], to: switch_mlp.gate_proj.weight, affine: true}
  - block: separate_plain_experts
