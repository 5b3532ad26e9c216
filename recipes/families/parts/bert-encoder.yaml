# BERT's body. A checkpoint that was saved with a head has it under `bert`.
format: 2
defaults:
  vocab_size: 30522
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  max_position_embeddings: 512
  type_vocab_size: 2
  add_cross_attention: false
let:
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: Q
  P: H // Q
  with_pooler: true
  with_norm_bias: true
  with_qkv_bias: true
  with_output_bias: true
  with_mlp_bias: true
rules:
  - {require: not add_cross_attention, why: an encoder with cross-attention is not covered}
  - under: bert.embeddings
    rules:
      - {block: embedding, let: {V: vocab_size}, under: word_embeddings}
      - {block: embedding.positions, let: {V: max_position_embeddings}, under: position_embeddings}
      - {block: embedding.types, let: {V: type_vocab_size}, under: token_type_embeddings}
      - {block: norm.embedding, under: LayerNorm}
      - {drop: [position_ids, token_type_ids], why: these only count the positions}
  - block: layer
    each: {i: range(L)}
    under: bert.encoder.layer.{i}
    rules:
      - block: attention
        published: {q_proj: self.query, k_proj: self.key, v_proj: self.value, o_proj: output.dense}
        under: attention
      - {block: norm.after_attention, under: attention.output.LayerNorm}
      - {block: plain_mlp, published: {up_proj: intermediate.dense, down_proj: output.dense}}
      - {block: norm.after_mlp, under: output.LayerNorm}
  - {block: linear.pooler, when: with_pooler, let: {inputs: H, outputs: H, with_bias: true}, under: bert.pooler.dense}
