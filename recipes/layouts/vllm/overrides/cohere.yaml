format: 2
let: {tied_as_embedding: true, ends_on_every_stage: true}
rules:
  - {require: tie_word_embeddings, why: vLLM's Cohere has no head but its embedding}
  - {require: not attention_bias, why: vLLM's attention for this model has no biases}
  - {require: with_gains or not use_qk_norm, why: "vLLM would want q and k norms, which Cohere 2 lacks"}
