format: 2
extends: llama
architectures: [MistralForCausalLM]
defaults:
  intermediate_size: 14336
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
let: {attention_bias: false, mlp_bias: false}
