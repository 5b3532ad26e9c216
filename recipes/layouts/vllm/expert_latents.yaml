# Into and out of the width D in which the routed experts work. vLLM's experts module holds both.
format: 2
let: {with_bias: with_mlp_bias}
rules:
  - under: {from: fc1_latent_proj, to: experts.routed_input_transform}
    rules: [{block: linear, let: {inputs: H, outputs: D}}]
  - under: {from: fc2_latent_proj, to: experts.routed_output_transform}
    rules: [{block: linear, let: {inputs: D, outputs: H}}]
