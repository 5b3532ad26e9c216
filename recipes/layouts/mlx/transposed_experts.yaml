format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: &transpose [rearrange: E in out -> E out in]
    split: 1
    to: {switch_mlp.gate_proj.weight: M, switch_mlp.up_proj.weight: M}
    affine: true
  - {from: experts.down_proj, shape: [E, M, H], ops: *transpose, to: switch_mlp.down_proj.weight, affine: true}
