format: 2
switches: {parts_gate_and_up: false}
rules:
  - {when: not parts_gate_and_up, from: gate_up_proj.weight, shape: [2 * I, H], affine: true}
  - when: parts_gate_and_up
    from: gate_up_proj.weight
    shape: [2 * I, H]
    split: 0
    to: {gate_proj.weight: I, up_proj.weight: I}
    affine: true
  - {from: down_proj.weight, shape: [H, I], affine: true}
