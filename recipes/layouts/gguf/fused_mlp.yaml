# A gated MLP of width I that is published with gate over up. It stays so.
format: 2
name: ""
rules:
  - {from: gate_up_proj.weight, shape: [2 * I, H], to: ffn_up.weight}
  - {from: down_proj.weight, shape: [H, I], to: ffn_down.weight}
