# Scores for E experts. `router_bias` is the published name of a selection bias, if there is one.
format: 2
switches:
  router_bias: '""'
  router_bias_dtype: '""'
  router_bias_held_as: '"experts.gate.e_score_correction_bias"'
  router_in_float32: false
rules:
  - {when: not router_in_float32, from: gate.weight, shape: [E, H], to: experts.gate.weight}
  - {when: router_in_float32, from: gate.weight, shape: [E, H], ops: [cast: float32], to: experts.gate.weight}
  - when: router_bias != ""
    from: "{router_bias}"
    shape: [E]
    stored: "{router_bias_dtype}"
    ops: [cast: float32]
    to: "{router_bias_held_as}"
    init: [0, 0.1]
