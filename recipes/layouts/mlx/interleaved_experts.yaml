format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: [rearrange: E in (M part) -> E (part M) in]
    split: 1
    to: {experts.gate_proj.weight: M, experts.up_proj.weight: M}
    affine: true
  - from: experts.gate_up_proj_bias
    shape: [E, 2 * M]
    ops: [rearrange: E (M part) -> E (part M)]
    split: 1
    to: {experts.gate_proj.bias: M, experts.up_proj.bias: M}
  - from: experts.down_proj
    shape: [E, M, H]
    ops: [rearrange: E in out -> E out in]
    to: experts.down_proj.weight
    affine: true
  - {from: experts.down_proj_bias, shape: [E, H], to: experts.down_proj.bias}
