# Experts that are published stacked and with inputs first, gate beside up.
format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: &transpose [rearrange: E in out -> E out in]
    split: 1
    to: {ffn_gate_exps.weight: M, ffn_up_exps.weight: M}
  - {from: experts.down_proj, shape: [E, M, H], ops: *transpose, to: ffn_down_exps.weight}
