format: 2
rules:
  - {stack: {e: E}, from: "experts.{e}.up_proj.weight", shape: [M, H], to: switch_mlp.up_proj.weight, affine: true}
  - stack: {e: E}
    from: experts.{e}.down_proj.weight
    shape: [H, M]
    to: switch_mlp.down_proj.weight
    affine: output_bits
