format: 2
let: {tied_as_embedding: true, ends_on_every_stage: true}
rules:
  - {require: tie_word_embeddings, why: vLLM's Gemma 2 has no head but its embedding}
