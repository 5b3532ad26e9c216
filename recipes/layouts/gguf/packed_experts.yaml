# Experts that are published stacked, with a tensor for each of gate, up and down.
format: 2
rules:
  - {from: gate_proj.weight, shape: [E, M, H], to: ffn_gate_exps.weight}
  - {from: up_proj.weight, shape: [E, M, H], to: ffn_up_exps.weight}
  - {from: down_proj.weight, shape: [E, H, M], to: ffn_down_exps.weight}
