format: 2
extends: parts/decoder
architectures: [Lfm2ForCausalLM]
defaults:
  vocab_size: 65536
  hidden_size: 2560
  intermediate_size: 12288
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  full_attn_idxs: range(num_hidden_layers)
  layer_types: '["full_attention" if i in full_attn_idxs else "conv" for i in range(num_hidden_layers)]'
  conv_L_cache: 3
  conv_bias: false
  block_auto_adjust_ff_dim: true
  block_ffn_dim_multiplier: null if "block_ffn_dim_multiplier" in config else 1.0
  block_multiple_of: 256
let:
  stated_width: get(config, "block_ff_dim", intermediate_size)
  I: >-
    stated_width if not block_auto_adjust_ff_dim else int(2 * stated_width / 3) if block_ffn_dim_multiplier == null
    else round_up(int(block_ffn_dim_multiplier * int(2 * stated_width / 3)), block_multiple_of)
  with_head_norms: true
  tie_word_embeddings: get(config, "tie_embedding", get(config, "tie_word_embeddings", true))
published: {model.norm: model.embedding_norm, o_proj: out_proj, q_norm: q_layernorm, k_norm: k_layernorm}
rules:
  - block: layer
    each: {i: range(L)}
    let: {attends: 'layer_types[i] == "full_attention"'}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: operator_norm}
      - {block: attention, when: attends, under: self_attn}
      - {block: short_conv, when: not attends, let: {K: conv_L_cache, with_conv_bias: conv_bias}, under: conv}
      - {block: norm.mlp, under: ffn_norm}
      - {block: mlp, published: {gate_proj: w1, up_proj: w3, down_proj: w2}, under: feed_forward}
