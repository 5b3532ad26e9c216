format: 2
rules:
  - {from: experts.up_proj, shape: [E, M, H], to: switch_mlp.up_proj.weight, affine: true}
  - {from: experts.down_proj, shape: [E, H, M], to: switch_mlp.down_proj.weight, affine: true}
