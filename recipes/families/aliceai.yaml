format: 2
architectures: [AliceAIForCausalLM]
defaults:
  vocab_size: 129024
  hidden_size: 2048
  num_hidden_layers: 48
  layer_types: '["linear_attention" if (i + 1) % 4 else "full_attention" for i in range(num_hidden_layers)]'
  num_attention_heads: 16
  num_key_value_heads: 2
  head_dim: 256
  linear_num_key_heads: 32
  linear_key_head_dim: 128
  linear_conv_kernel_dim: 4
  num_experts: 512
  moe_intermediate_size: 512
  shared_expert_intermediate_size: 512
  hidden_act: '"silu"'
  tie_word_embeddings: false
let:
  L: num_hidden_layers
  H: hidden_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  E: num_experts
  M: moe_intermediate_size
  I: shared_expert_intermediate_size
  with_shared_expert: I > 0
  expert_layers: range(L)
  query_rows: 2 * Q * P # Each head's query is followed by its output gate.
  with_head_norms: true
  norm_offset: 1
  mixture: '"mlp"'
  router_bias: '"gate.e_score_correction_bias"'
reverse_config: {mtp_num_hidden_layers: 0}
rules:
  - {require: linear_conv_kernel_dim >= 2, why: the convolution needs at least two taps}
  - {require: hidden_act == "silu", why: AliceAI's hidden_act must be silu}
  - when: '"block_attn_res_block_size" not in config'
    warn: the config has no block_attn_res_block_size, so 4 is assumed; no tensor can confirm that
  - require: >-
      len(layer_types) == L
      and [kind for kind in layer_types if kind not in ["linear_attention", "full_attention"]] == []
    why: layer_types needs linear_attention or full_attention for each layer
  - block: vocabulary
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: residual_mix, each: {mix: [attn_res, mlp_res]}, when: i > 0 or mix == "mlp_res"}
      - block: attention
        when: layer_types[i] == "full_attention"
        under: self_attn
      - block: delta_attention
        when: layer_types[i] == "linear_attention"
        let: {n: linear_num_key_heads, d: linear_key_head_dim, K: linear_conv_kernel_dim}
        under: linear_attn
      - {block: router, under: mlp}
      - block: experts
        under: mlp
        rules:
          - forms: {packed: [block: fused_experts], per_expert: [block: separate_experts]}
      - {block: shared_expert, when: with_shared_expert, under: mlp.shared_expert}
      - {block: shared_expert_gate, under: mlp.shared_expert_gate}
  - {block: residual_mix.final, let: {mix: '"res"'}, under: model.attnres_final}
  - {block: norm.final, under: model.norm}
  - {drop: mtp.**, why: no engine runs AliceAI's draft head}
