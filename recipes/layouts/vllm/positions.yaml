# A table of V positions, whole on every rank.
format: 2
rules:
  - {from: weight, shape: [V, H], init: [0, 0.5]}
