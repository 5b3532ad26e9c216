format: 2
extends: llama
architectures: [SmolLM3ForCausalLM]
defaults:
  vocab_size: 128256
  hidden_size: 2048
  num_hidden_layers: 36
  num_attention_heads: 16
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 4
  tie_word_embeddings: true
