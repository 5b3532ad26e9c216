format: 2
let: {V: vocab_size}
rules:
  - when: not tie_word_embeddings
    rules:
      - {from: tok_embeddings.weight, shape: [V, H], to: model.embed_tokens.weight, init: [0, 1]}
      - {from: "{head}.weight", shape: [V, H], to: lm_head.weight}
  - when: tie_word_embeddings
    rules:
      - {from: tok_embeddings.weight, shape: [V, H], to: model.embed_tokens.weight}
      - {drop: "{head}.weight", equals: tok_embeddings.weight, restore: true, why: tie_word_embeddings is true}
      - {drop: lm_head.weight, side: to, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
