format: 2
architectures: [LlamaForCausalLM]
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 11008
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads
  head_dim: hidden_size // num_attention_heads
  attention_bias: false
  mlp_bias: false
  tie_word_embeddings: false
let:
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_mlp_bias: mlp_bias
rules:
  - block: vocabulary
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: attention, under: self_attn}
      - {block: mlp, under: mlp}
  - {block: norm.final, under: model.norm}
