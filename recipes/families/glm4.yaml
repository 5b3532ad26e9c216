format: 2
extends: parts/decoder
architectures: [Glm4ForCausalLM]
defaults:
  vocab_size: 151552
  hidden_size: 4096
  intermediate_size: 13696
  num_hidden_layers: 40
  num_attention_heads: 32
  num_key_value_heads: 2
  head_dim: 128
  attention_bias: true
let: {I: intermediate_size, with_qkv_bias: attention_bias}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.after_attention, under: post_self_attn_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: fused_mlp, under: mlp}
      - {block: norm.after_mlp, under: post_mlp_layernorm}
