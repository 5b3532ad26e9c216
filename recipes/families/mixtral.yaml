format: 2
extends: parts/mixtral-layers
architectures: [MixtralForCausalLM]
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
  num_local_experts: 8
