# An MLP of width I beside the routed experts.
format: 2
name: ""
rules:
  - {from: gate_proj.weight, shape: [I, H], to: ffn_gate_shexp.weight}
  - {from: up_proj.weight, shape: [I, H], to: ffn_up_shexp.weight}
  - {from: down_proj.weight, shape: [H, I], to: ffn_down_shexp.weight}
