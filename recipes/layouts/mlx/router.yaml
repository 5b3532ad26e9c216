format: 2
switches: {router_bias: '""', router_bias_dtype: '""', router_bias_held_as: router_bias}
rules:
  - {from: gate.weight, shape: [E, H], affine: router_bits}
  - when: router_bias != ""
    from: "{router_bias}"
    shape: [E]
    stored: "{router_bias_dtype}"
    ops: [cast: float32]
    to: "{router_bias_held_as}"
