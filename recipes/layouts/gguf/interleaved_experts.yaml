# Experts with biases, published stacked and with inputs first. Gate and up alternate.
format: 2
rules:
  - from: experts.gate_up_proj
    shape: [E, H, 2 * M]
    ops: [rearrange: E in (M part) -> E (part M) in]
    split: 1
    to: {ffn_gate_exps.weight: M, ffn_up_exps.weight: M}
  - from: experts.gate_up_proj_bias
    shape: [E, 2 * M]
    ops: [rearrange: E (M part) -> E (part M), cast: float32]
    split: 1
    to: {ffn_gate_exps.bias: M, ffn_up_exps.bias: M}
  - {from: experts.down_proj, shape: [E, M, H], ops: [rearrange: E in out -> E out in], to: ffn_down_exps.weight}
  - {from: experts.down_proj_bias, shape: [E, H], ops: [cast: float32], to: ffn_down_exps.bias}
