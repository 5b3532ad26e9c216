format: 2
architectures: [OPTForCausalLM]
defaults:
  vocab_size: 50272
  hidden_size: 768
  word_embed_proj_dim: hidden_size
  ffn_dim: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  max_position_embeddings: 2048
  do_layer_norm_before: true
  _remove_final_layer_norm: false
  layer_norm_elementwise_affine: true
  enable_bias: true
  tie_word_embeddings: true
let:
  L: num_hidden_layers
  H: hidden_size
  I: ffn_dim
  Q: num_attention_heads
  G: Q
  P: H // Q
  with_norm_bias: true
  with_qkv_bias: enable_bias
  with_output_bias: enable_bias
  with_mlp_bias: enable_bias
published: {model: model.decoder, o_proj: out_proj, up_proj: fc1, down_proj: fc2}
spellings: {whole: {}, bare: {model: ""}}
rules:
  - {block: vocabulary, let: {H: word_embed_proj_dim}}
  - {block: positions, let: {V: max_position_embeddings + 2}, under: model.embed_positions}
  - when: word_embed_proj_dim != H
    rules:
      - {block: linear.after_embedding, let: {inputs: word_embed_proj_dim, outputs: H}, under: model.project_in}
      - {block: linear.before_head, let: {inputs: H, outputs: word_embed_proj_dim}, under: model.project_out}
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, when: layer_norm_elementwise_affine, under: self_attn_layer_norm}
      - {block: attention, under: self_attn}
      - {block: norm.mlp, when: layer_norm_elementwise_affine, under: final_layer_norm}
      - block: plain_mlp
  - block: norm.final
    when: layer_norm_elementwise_affine and do_layer_norm_before and not _remove_final_layer_norm
    under: model.final_layer_norm
