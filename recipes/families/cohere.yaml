format: 2
extends: parts/decoder
architectures: [CohereForCausalLM]
defaults:
  vocab_size: 256000
  hidden_size: 8192
  intermediate_size: 22528
  num_hidden_layers: 40
  num_attention_heads: 64
  attention_bias: false
  use_qk_norm: false
  tie_word_embeddings: true
let: {I: intermediate_size, with_qkv_bias: attention_bias, with_output_bias: attention_bias, with_gains: use_qk_norm}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm} # The MLP reads it too.
      - {block: attention, under: self_attn}
      - {block: norms_by_head, when: with_gains, under: self_attn}
      - {block: mlp, under: mlp}
