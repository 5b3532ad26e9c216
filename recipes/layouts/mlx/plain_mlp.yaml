format: 2
switches: {with_mlp_bias: false}
let: {with_bias: with_mlp_bias}
rules:
  - {block: linear, let: {inputs: H, outputs: I}, under: up_proj}
  - {block: linear, let: {inputs: I, outputs: H, bits: output_bits}, under: down_proj}
