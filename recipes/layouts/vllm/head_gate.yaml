# One gate for each of Q heads.
format: 2
rules:
  - {from: weight, shape: [Q, H], shard: 0}
