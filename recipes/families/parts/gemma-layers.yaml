# The layers of Gemma 2 and 3, with a norm before and after each block.
format: 2
extends: parts/decoder
defaults:
  hidden_size: 2304
  intermediate_size: 9216
  num_hidden_layers: 26
  num_attention_heads: 8
  num_key_value_heads: 4
  head_dim: 256
  attention_bias: false
  tie_word_embeddings: true
let: {I: intermediate_size, with_qkv_bias: attention_bias, with_output_bias: attention_bias, norm_offset: 1}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.after_attention, under: post_attention_layernorm}
      - {block: norm.mlp, under: pre_feedforward_layernorm}
      - {block: mlp, under: mlp}
      - {block: norm.after_mlp, under: post_feedforward_layernorm}
