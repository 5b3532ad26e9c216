format: 2
rules:
  - {from: bias, shape: [vocab_size]}
