# One gate on the shared expert's output.
format: 2
name: ffn_gate_inp_shexp
rules: [{from: weight, shape: [1, H], ops: [cast: float32]}]
