# One more logit for each head to attend to.
format: 2
rules: [{from: sinks, shape: [Q], ops: [cast: float32], to: attn_sinks.weight}]
