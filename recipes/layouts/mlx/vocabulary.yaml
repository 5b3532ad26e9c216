# The embedding and the head. The published head may have `head_rows`, more than the vocabulary.
format: 2
switches: {head_rows: vocab_size}
let: {V: vocab_size}
rules:
  - {require: tie_word_embeddings or head != "never", why: mlx-lm gives this model no head but its embedding}
  - when: not tie_word_embeddings
    rules:
      - &embedding {from: model.embed_tokens.weight, shape: [V, H], affine: true}
      - forms:
          exact_head: [{from: lm_head.weight, shape: [V, H], affine: output_bits}]
          long_head: [{from: lm_head.weight, shape: [head_rows, H], ops: [trim: [V, H]], affine: output_bits}]
  - when: tie_word_embeddings and head != "always"
    forms:
      tied_as_embedding:
        - *embedding
        - &tied {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
      tied_as_head: [{from: lm_head.weight, shape: [V, H], to: model.embed_tokens.weight, affine: true}]
  - when: tie_word_embeddings and head != "always"
    drop: lm_head.weight
    equals: model.embed_tokens.weight
    side: to
    why: tie_word_embeddings is true
  - when: tie_word_embeddings and head == "always"
    forms:
      tied_as_embedding:
        - from: model.embed_tokens.weight
          shape: [V, H]
          to: &both [model.embed_tokens.weight, lm_head.weight]
          affine: true
        - *tied
      tied_as_head: [{from: lm_head.weight, shape: [V, H], to: *both, affine: true}]
