# One more logit for each head to attend to.
format: 2
rules:
  - {from: sinks, shape: [Q], shard: 0, init: [0, 1]}
