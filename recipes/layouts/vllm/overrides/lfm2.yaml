format: 2
let: {with_attention_scales: false}
held: {gate_up_proj: w13}
rules:
  - {require: tie_word_embeddings, why: vLLM always ties LFM2's head to its embedding}
  - {require: stages <= 2, why: vLLM's stages have been checked for this model up to 2}
  - each: {key: [block_dim, conv_dim]}
    require: get(config, key, H) == H
    why: vLLM takes a width from {key}, where transformers takes hidden_size
  - require: P == H // Q
    why: vLLM ignores head_dim in this model
  - require: I % block_multiple_of == 0 or not block_auto_adjust_ff_dim
    why: vLLM rounds the MLP's width up to block_multiple_of, which transformers does only with a multiplier
