format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, 2 * M, H]
    split: 1
    to: {switch_mlp.gate_proj.weight: M, switch_mlp.up_proj.weight: M}
    affine: true
  - {from: experts.down_proj, shape: [E, H, M], to: switch_mlp.down_proj.weight, affine: output_bits}
