# From the embedding to an input for each layer.
format: 2
rules:
  - {from: weight, shape: [outputs, inputs], shard: 0}
