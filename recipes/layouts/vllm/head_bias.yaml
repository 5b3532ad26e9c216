# A bias on the logits.
format: 2
place: {stage: last_stage}
rules:
  - {from: bias, shape: [vocab_size], ops: [pad: ["round_up(vocab_size, 64)"]], shard: 0, init: [0, 0.2]}
