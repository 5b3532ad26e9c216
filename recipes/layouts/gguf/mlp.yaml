# A gated MLP of width I.
format: 2
name: ""
switches: {with_mlp_bias: false}
rules:
  - each: {part: [gate, up, down]}
    let: {outputs: H if part == "down" else I, inputs: I if part == "down" else H}
    under: {from: "{part}_proj", to: "ffn_{part}"}
    rules:
      - {from: weight, shape: [outputs, inputs]}
      - {when: with_mlp_bias, from: bias, shape: [outputs], ops: [cast: float32]}
