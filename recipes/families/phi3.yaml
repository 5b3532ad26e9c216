format: 2
extends: parts/decoder
architectures: [Phi3ForCausalLM]
defaults:
  vocab_size: 32064
  hidden_size: 3072
  intermediate_size: 8192
  num_hidden_layers: 32
  num_attention_heads: 32
let: {I: intermediate_size}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: packed_attention, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: fused_mlp, under: mlp}
