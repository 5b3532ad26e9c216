# Experts that are published stacked, with gate over up.
format: 2
rules:
  - {from: experts.gate_up_proj, shape: [E, 2 * M, H], split: 1, to: {ffn_gate_exps.weight: M, ffn_up_exps.weight: M}}
  - {from: experts.down_proj, shape: [E, H, M], to: ffn_down_exps.weight}
