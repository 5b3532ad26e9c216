# A table of V rows, which vLLM pads and cuts as it does a vocabulary.
format: 2
rules:
  - {from: weight, shape: [V, H], ops: [pad: ["round_up(V, 64)", H]], shard: 0, init: [0, 1]}
