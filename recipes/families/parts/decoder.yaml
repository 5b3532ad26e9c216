# What most decoders share: the usual config keys, the vocabulary and the final norm. A family adds its layers.
format: 2
defaults:
  num_key_value_heads: num_attention_heads
  head_dim: hidden_size // num_attention_heads
  tie_word_embeddings: false
let:
  L: num_hidden_layers
  H: hidden_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
rules:
  - block: vocabulary
  - {block: norm.final, under: model.norm}
