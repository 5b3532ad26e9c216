# The embedding and the head, padded to 64 rows. vLLM keeps a tied pair as lm_head.weight.
format: 1
defaults:
  tie_word_embeddings: false
  head_rows: vocab_size
let:
  V: vocab_size
  padded: round_up(vocab_size, 64)
rules:
  - when: not tie_word_embeddings
    rules:
      - {from: model.embed_tokens.weight, shape: [V, H], ops: [{pad: [padded, H]}], shard: 0, init: [0, 1]}
      - forms:
          exact_head:
            - {from: lm_head.weight, shape: [V, H], ops: [{pad: [padded, H]}], shard: 0}
          long_head:
            - {from: lm_head.weight, shape: [head_rows, H], ops: [{trim: [V, H]}, {pad: [padded, H]}], shard: 0}
  - when: tie_word_embeddings
    forms:
      tied_as_embedding:
        - {from: model.embed_tokens.weight, shape: [V, H], ops: [{pad: [padded, H]}], to: lm_head.weight, shard: 0}
        - {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
      tied_as_head:
        - {from: lm_head.weight, shape: [V, H], ops: [{pad: [padded, H]}], shard: 0}
