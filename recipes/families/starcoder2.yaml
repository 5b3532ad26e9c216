format: 2
extends: parts/decoder
architectures: [Starcoder2ForCausalLM]
defaults:
  vocab_size: 49152
  hidden_size: 3072
  intermediate_size: 12288
  num_hidden_layers: 30
  num_attention_heads: 24
  num_key_value_heads: 2
  use_bias: true
  tie_word_embeddings: true
let:
  I: intermediate_size
  with_norm_bias: true
  with_qkv_bias: use_bias
  with_output_bias: use_bias
  with_mlp_bias: use_bias
published: {up_proj: c_fc, down_proj: c_proj}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: plain_mlp, under: mlp}
