format: 2
switches: {with_mlp_bias: false}
let: {with_bias: with_mlp_bias}
rules:
  - {block: linear, let: {inputs: H, outputs: I}, under: gate_proj}
  - block: plain_mlp
