# The embedding, and a head unless it is tied. The published head may have `head_rows`, more than the vocabulary.
format: 2
switches: {head_rows: vocab_size}
let: {V: vocab_size}
rules:
  - when: not tie_word_embeddings
    rules:
      - &embedding {from: model.embed_tokens.weight, shape: [V, H], to: token_embd.weight}
      - forms:
          exact_head: [{from: lm_head.weight, shape: [V, H], to: output.weight}]
          long_head: [{from: lm_head.weight, shape: [head_rows, H], ops: [trim: [V, H]], to: output.weight}]
  - when: tie_word_embeddings
    forms:
      tied_as_embedding:
        - *embedding
        - {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
      tied_as_head: [{from: lm_head.weight, shape: [V, H], to: token_embd.weight}]
  - when: tie_word_embeddings
    drop: output.weight
    equals: token_embd.weight
    side: to
    why: tie_word_embeddings is true
