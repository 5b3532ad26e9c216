# The embedding and the head, padded to 64 rows. The published head may have `head_rows`, more than the vocabulary.
format: 2
switches:
  head_rows: vocab_size
  tied_under_both_names: stages > 1 and last_stage != null # One process saves a tied pair once.
  tied_as_embedding: false # It does so under the name that sorts first, which is usually the head's.
  tied_head_is_skipped: false # Whatever it holds.
let:
  V: vocab_size
  padded: round_up(vocab_size, 64)
rules:
  - when: not tie_word_embeddings
    rules:
      - from: model.embed_tokens.weight
        shape: [V, H]
        ops: &pad [pad: [padded, H]]
        shard: 0
        place: {stage: first_stage}
        init: [0, 1]
      - place: {stage: last_stage}
        forms:
          exact_head:
            - {from: lm_head.weight, shape: [V, H], ops: *pad, shard: 0}
          long_head:
            - {from: lm_head.weight, shape: [head_rows, H], ops: [{trim: [V, H]}, {pad: [padded, H]}], shard: 0}
  - when: tie_word_embeddings and not tied_under_both_names and not tied_as_embedding
    forms:
      tied_as_embedding:
        - {from: model.embed_tokens.weight, shape: [V, H], ops: *pad, to: lm_head.weight, shard: 0}
        - &tied
          rules:
            - when: not tied_head_is_skipped
              drop: lm_head.weight
              equals: model.embed_tokens.weight
              why: tie_word_embeddings is true
            - when: tied_head_is_skipped
              drop: lm_head.weight
              why: tie_word_embeddings is true, so vLLM skips a stored head, even one that differs from the embedding
      tied_as_head:
        - {from: lm_head.weight, shape: [V, H], ops: *pad, shard: 0}
  - when: tie_word_embeddings and not tied_under_both_names and tied_as_embedding
    forms:
      tied_as_embedding: [{from: model.embed_tokens.weight, shape: [V, H], ops: *pad, shard: 0}, *tied]
      tied_as_head: [{from: lm_head.weight, shape: [V, H], ops: *pad, to: model.embed_tokens.weight, shard: 0}]
  - when: tie_word_embeddings and tied_under_both_names
    place: {stage: [0, stages - 1]}
    forms:
      tied_as_embedding:
        - from: model.embed_tokens.weight
          shape: [V, H]
          ops: *pad
          to: &both [model.embed_tokens.weight, lm_head.weight]
          shard: 0
        - *tied
      tied_as_head:
        - {from: lm_head.weight, shape: [V, H], ops: *pad, to: *both, shard: 0}
