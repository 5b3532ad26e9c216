# Scores for E experts. `router_bias` is the published name of a selection bias, if there is one.
format: 2
name: ""
switches: {router_bias: '""', router_bias_dtype: '""'}
rules:
  - {from: gate.weight, shape: [E, H], ops: [cast: float32], to: ffn_gate_inp.weight}
  - when: router_bias != ""
    from: "{router_bias}"
    shape: [E]
    stored: "{router_bias_dtype}"
    ops: [cast: float32]
    to: exp_probs_b.bias
