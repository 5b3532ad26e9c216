format: 2
rules:
  - {from: weight, shape: [H]}
