format: 2
architectures: [Plamo2ForCausalLM]
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 13312
  num_hidden_layers: 32
  hidden_size_per_head: 128
  num_attention_heads: 32
  num_key_value_heads: 4
  mamba_num_heads: 64
  mamba_d_state: 64
  mamba_d_conv: 4
  mamba_step: 2
  mamba_enabled: true
  tie_word_embeddings: true
let:
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  P: hidden_size_per_head
  Q: num_attention_heads
  G: num_key_value_heads
  head_rows: round_up(vocab_size, 16)
  norm_offset: 1
  attention_layers: >-
    range(L) if not mamba_enabled else [L - 1] if L <= mamba_step // 2 else range(mamba_step // 2, L, mamba_step)
rules:
  - each: {key: [n_expert, image_token_id, eval_attention_n_bit, eval_mlp_n_bit]}
    require: get(config, key, null) == null
    why: PLaMo 2 with {key} is not covered
  - {require: mamba_step >= 2 or not mamba_enabled, why: mamba_step must be at least 2}
  - block: vocabulary
  - {block: norm.final, under: model.norm}
  - block: layer
    each: {i: range(L)}
    under: model.layers.layers.{i}
    rules:
      - {block: norm.attention, under: pre_mixer_norm}
      - {block: norm.after_attention, let: {norm_offset: 1 / 5, norm_spread: 0.05}, under: post_mixer_norm}
      - {block: norm.mlp, under: pre_mlp_norm}
      - {block: norm.after_mlp, let: {norm_offset: 5 ** -1.5, norm_spread: 0.02}, under: post_mlp_norm}
      - {block: fused_mlp, under: mlp}
      - {block: fused_attention, when: i in attention_layers, under: mixer}
      - block: mamba
        when: i not in attention_layers
        let: {n: mamba_num_heads, N: mamba_d_state, K: mamba_d_conv, R: "max(64, H // 16)"}
        under: mixer
