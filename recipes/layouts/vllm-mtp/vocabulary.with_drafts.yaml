# For drafts that follow the model's L layers. Each has a head, and all share the first one's embedding.
# Some releases leave both out, as copies of the main model's.
format: 2
let: {V: vocab_size, padded: "round_up(vocab_size, 64)"}
rules:
  - forms:
      own_embedding:
        - from: model.layers.{L}.embed_tokens.weight
          shape: [V, H]
          ops: &pad [pad: [padded, H]]
          to: model.embed_tokens.weight
          shard: 0
          init: [0, 1]
        - {drop: model.embed_tokens.weight, why: the main model is written by --to vllm}
      main_embedding:
        - {from: model.embed_tokens.weight, shape: [V, H], ops: *pad, shard: 0}
  - each: {j: "range(1, drafts)"}
    drop: model.layers.{L + j}.embed_tokens.weight
    why: vLLM gives every draft the first one's embedding
  - when: drafts == 1
    forms:
      own_head: &own_heads
        - each: {j: range(drafts)}
          from: model.layers.{L + j}.shared_head.head.weight
          shape: [V, H]
          ops: *pad
          shard: 0
        - {drop: lm_head.weight, why: the main model is written by --to vllm}
      main_head:
        - {from: lm_head.weight, shape: [V, H], ops: *pad, to: "model.layers.{L}.shared_head.head.weight", shard: 0}
  - {when: drafts > 1, rules: *own_heads}
