format: 2
extends: parts/decoder
architectures: [GPTNeoXForCausalLM]
defaults:
  vocab_size: 50432
  hidden_size: 6144
  intermediate_size: 24576
  num_hidden_layers: 44
  num_attention_heads: 64
  attention_bias: true
let:
  I: intermediate_size
  G: Q
  P: H // Q
  with_norm_bias: true
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_mlp_bias: true
published:
  model: gpt_neox
  embed_tokens: embed_in
  lm_head: embed_out
  norm: final_layer_norm
  qkv_proj: query_key_value
  o_proj: dense
  up_proj: dense_h_to_4h
  down_proj: dense_4h_to_h
spellings: {as_released: {}, in_memory: {embed_out: lm_head}}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: grouped_attention, under: attention}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: plain_mlp, under: mlp}
      - {drop: [attention.bias, attention.masked_bias], why: masks are computed as needed}
