format: 2
extends: llama
architectures: [Qwen2ForCausalLM]
defaults:
  vocab_size: 151936
  intermediate_size: 22016
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 32
let: {with_qkv_bias: true, with_output_bias: false, with_mlp_bias: false}
