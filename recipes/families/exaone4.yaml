format: 2
extends: parts/norms-after
architectures: [Exaone4ForCausalLM]
defaults:
  vocab_size: 102400
  hidden_size: 4096
  intermediate_size: 16384
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 32
let: {with_head_norms: true}
