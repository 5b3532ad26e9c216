format: 2
rules:
  - under: {from: embedding.word_embeddings, to: model.embed_tokens}
    rules: [block: padded_table]
  - when: not tie_word_embeddings
    under: {from: output_layer, to: lm_head}
    rules: [block: padded_table]
  - when: tie_word_embeddings
    rules:
      - {drop: output_layer.weight, equals: embedding.word_embeddings.weight, why: tie_word_embeddings is true}
      - {drop: lm_head.weight, side: to, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
