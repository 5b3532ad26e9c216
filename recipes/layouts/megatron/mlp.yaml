# linear_fc1 is saved as all of gate over all of up, however many ranks shared it.
format: 2
switches: {with_mlp_bias: false}
rules:
  - {from: linear_fc1.weight, shape: [2 * I, H], split: 0, to: {gate_proj.weight: I, up_proj.weight: I}}
  - {from: linear_fc2.weight, shape: [H, I], to: down_proj.weight}
  - when: with_mlp_bias
    rules:
      - {from: linear_fc1.bias, shape: [2 * I], split: 0, to: {gate_proj.bias: I, up_proj.bias: I}}
      - {from: linear_fc2.bias, shape: [H], to: down_proj.bias}
