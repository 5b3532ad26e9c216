format: 2
architectures: [ModernBertModel]
defaults:
  vocab_size: 50368
  hidden_size: 768
  intermediate_size: 1152
  num_hidden_layers: 22
  num_attention_heads: 12
  attention_bias: false
  mlp_bias: false
  norm_bias: false
let:
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: Q
  P: H // Q
  with_norm_bias: norm_bias
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_mlp_bias: mlp_bias
published: {qkv_proj: Wqkv, o_proj: Wo, gate_up_proj: Wi, down_proj: Wo}
spellings: {bare: {model: ""}, with_head: {}}
rules:
  - {block: embedding, let: {V: vocab_size}, under: model.embeddings.tok_embeddings}
  - {block: norm.embedding, under: model.embeddings.norm}
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, when: i > 0, under: attn_norm}
      - {block: packed_attention, under: attn}
      - {block: norm.mlp, under: mlp_norm}
      - {block: fused_mlp, under: mlp}
  - {block: norm.final, under: model.final_norm}
  - {drop: [head.**, decoder.*], why: ModernBertModel has no head}
