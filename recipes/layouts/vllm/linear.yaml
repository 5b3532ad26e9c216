# One matrix, whole on every rank. vLLM keeps an `input_major` one as it is.
format: 2
switches: {with_bias: false, input_major: false}
rules:
  - {when: not input_major, from: weight, shape: [outputs, inputs]}
  - {when: input_major, from: weight, shape: [inputs, outputs]}
  - {when: with_bias, from: bias, shape: [outputs], init: [0, 0.2]}
