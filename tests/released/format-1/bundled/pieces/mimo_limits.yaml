# What both MiMo recipes refuse.
format: 1
defaults: {use_sliding_window: false, rope_scaling: null, hidden_act: '"silu"'}
rules:
  - {require: not use_sliding_window, why: MiMo with use_sliding_window is not covered}
  - {require: rope_scaling == null, why: MiMo with rope_scaling is not covered}
  - {require: hidden_act == "silu", why: MiMo's hidden_act must be silu}
