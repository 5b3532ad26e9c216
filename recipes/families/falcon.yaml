format: 2
extends: parts/decoder
architectures: [FalconForCausalLM]
defaults:
  vocab_size: 65024
  hidden_size: 4544
  ffn_hidden_size: 4 * H
  num_hidden_layers: 32
  num_attention_heads: 71
  num_kv_heads: num_attention_heads
  new_decoder_architecture: false
  multi_query: true
  parallel_attn: true
  num_ln_in_parallel_attn: 2 if new_decoder_architecture else 1
  bias: false
  tie_word_embeddings: true
let:
  H: get(config, "n_embed", hidden_size)
  I: ffn_hidden_size
  G: num_kv_heads if new_decoder_architecture else 1 if multi_query else Q
  P: H // Q
  two_parallel_norms: parallel_attn and num_ln_in_parallel_attn == 2
  with_norm_bias: true
  with_qkv_bias: bias
  with_output_bias: bias
  with_mlp_bias: bias
published:
  model: transformer
  embed_tokens: word_embeddings
  norm: ln_f
  qkv_proj: query_key_value
  o_proj: dense
  up_proj: dense_h_to_4h
  down_proj: dense_4h_to_h
rules:
  - block: layer
    each: {i: range(L)}
    under: model.h.{i}
    rules:
      - {block: norm.attention, under: "{'ln_attn' if two_parallel_norms else 'input_layernorm'}"}
      - {block: grouped_attention, under: self_attention}
      - {block: norm.mlp, when: two_parallel_norms, under: ln_mlp}
      - {block: norm.mlp, when: not parallel_attn, under: post_attention_layernorm}
      - {block: plain_mlp, under: mlp}
