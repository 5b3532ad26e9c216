format: 2
extends: llama
architectures: [GemmaForCausalLM]
defaults:
  vocab_size: 256000
  hidden_size: 3072
  intermediate_size: 24576
  num_hidden_layers: 28
  num_attention_heads: 16
  num_key_value_heads: 16
  head_dim: 256
  tie_word_embeddings: true
let: {mlp_bias: false, norm_offset: 1}
