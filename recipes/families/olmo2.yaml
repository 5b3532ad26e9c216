format: 2
extends: parts/norms-after
architectures: [Olmo2ForCausalLM]
defaults:
  vocab_size: 50304
  hidden_size: 4096
  intermediate_size: 11008
  num_hidden_layers: 32
  num_attention_heads: 32
  attention_bias: false
let: {with_qkv_bias: attention_bias, with_output_bias: attention_bias}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules: [{block: norms_across_heads, under: self_attn}]
