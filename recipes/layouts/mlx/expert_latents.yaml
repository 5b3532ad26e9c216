format: 2
let: {with_bias: with_mlp_bias}
rules:
  - {block: linear, let: {inputs: H, outputs: D}, under: fc1_latent_proj}
  - {block: linear, let: {inputs: D, outputs: H}, under: fc2_latent_proj}
