format: 2
architectures: [GPT2LMHeadModel]
defaults:
  vocab_size: 50257
  n_positions: 1024
  n_embd: 768
  n_inner: 4 * H
  n_layer: 12
  n_head: 12
  add_cross_attention: false
  tie_word_embeddings: true
let:
  L: get(config, "num_hidden_layers", n_layer)
  H: get(config, "hidden_size", n_embd)
  I: n_inner
  Q: get(config, "num_attention_heads", n_head)
  G: Q
  P: H // Q
  input_major: true
  with_norm_bias: true
  with_qkv_bias: true
  with_output_bias: true
  with_mlp_bias: true
published: {model: transformer, embed_tokens: wte, qkv_proj: c_attn, o_proj: c_proj, up_proj: c_fc, down_proj: c_proj}
spellings: {whole: {}, bare: {transformer: ""}}
rules:
  - {require: not add_cross_attention, why: GPT-2 with cross-attention is not covered}
  - block: vocabulary
  - {block: positions, let: {V: 'get(config, "max_position_embeddings", n_positions)'}, under: model.wpe}
  - block: layer
    each: {i: range(L)}
    under: model.h.{i}
    rules:
      - {block: norm.attention, under: ln_1}
      - {block: packed_attention, under: attn}
      - {block: norm.mlp, under: ln_2}
      - {block: plain_mlp, under: mlp}
      - {drop: [attn.bias, attn.masked_bias], why: masks are computed as needed}
  - {block: norm.final, under: model.ln_f}
