format: 2
rules:
  - {from: w1.weight, shape: [I, H], to: gate_proj.weight}
  - {from: w3.weight, shape: [I, H], to: up_proj.weight}
  - {from: w2.weight, shape: [H, I], to: down_proj.weight}
