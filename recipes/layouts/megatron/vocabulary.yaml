# Rows are added so that the tensor-parallel ranks get equal shares.
format: 2
let: {V: vocab_size, rows: 'get(trainer_settings, "padded_vocab_size", V)'}
rules:
  - {require: V <= rows, why: "the embedding has only {rows} rows"}
  - {from: embedding.word_embeddings.weight, shape: [rows, H], ops: [trim: [V, H]], to: model.embed_tokens.weight}
  - {when: not tie_word_embeddings, from: output_layer.weight, shape: [rows, H], ops: [trim: [V, H]], to: lm_head.weight}
  - when: tie_word_embeddings
    rules:
      - {drop: output_layer.weight, equals: embedding.word_embeddings.weight, why: tie_word_embeddings is true}
      - {drop: lm_head.weight, side: to, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
