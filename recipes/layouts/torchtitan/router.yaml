# The trainer balances the experts' load with a bias on their scores, unless that is turned off.
format: 2
name: "{moe_module}"
switches: {router_bias: '""'}
rules:
  - {from: router.gate.weight, shape: [E, H], to: gate.weight}
  - when: router_bias == ""
    drop: "{routing_bias}"
    zero: true
    why: this architecture has no routing bias
  - when: router_bias != ""
    forms:
      balanced:
        - {from: "{routing_bias}", shape: [E], stored: float32, ops: [cast: float32], to: "{router_bias}"}
      unbiased:
        - {fill: 0, shape: [E], dtype: float32, to: "{router_bias}"}
        - warn: the checkpoint has no routing bias, so zeros are written for it
