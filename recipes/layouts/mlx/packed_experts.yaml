format: 2
rules:
  - {from: gate_proj.weight, shape: [E, M, H], to: switch_mlp.gate_proj.weight, affine: true}
  - {from: up_proj.weight, shape: [E, M, H], to: switch_mlp.up_proj.weight, affine: true}
  - {from: down_proj.weight, shape: [E, H, M], to: switch_mlp.down_proj.weight, affine: true}
