# The layers of Qwen3-Next and Qwen3.5, with their drafts: a gated delta net or gated attention, then an MLP or experts.
format: 2
extends: parts/decoder
defaults:
  num_attention_heads: 16
  head_dim: 256
  full_attention_interval: 4
  layer_types: >-
    ["linear_attention" if (i + 1) % full_attention_interval else "full_attention" for i in range(num_hidden_layers)]
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  linear_key_head_dim: 128
  linear_value_head_dim: 128
  linear_conv_kernel_dim: 4
  attention_bias: false
let:
  M: moe_intermediate_size
  query_rows: 2 * Q * P # Each head's query is followed by its output gate.
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_head_norms: true
  with_shared_expert: shared_expert_intermediate_size > 0
  norm_offset: 1
  mixture: '"mlp"'
rules:
  - block: layer
    each: {i: range(L)}
    let: {attends: 'layer_types[i] == "full_attention"', sparse: i in expert_layers}
    under: model.layers.{i}
    rules: &layer
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, when: attends, under: self_attn}
      - block: gated_delta_net
        when: not attends
        let:
          g: linear_num_key_heads
          n: linear_num_value_heads
          N: linear_key_head_dim
          d: linear_value_head_dim
          K: linear_conv_kernel_dim
        under: linear_attn
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: mlp, when: not sparse, let: {I: intermediate_size}, under: mlp}
      - when: sparse
        let: {I: shared_expert_intermediate_size}
        rules:
          - {block: router, under: mlp}
          - block: experts
            under: mlp
            rules: [forms: {per_expert: [block: separate_experts], packed: [block: fused_experts]}]
          - {block: shared_expert, when: with_shared_expert, under: mlp.shared_expert}
          - {block: shared_expert_gate, under: mlp.shared_expert_gate}
  - block: drafts
    under: mtp
    rules:
      - {block: norm.draft_token, under: pre_fc_norm_embedding}
      - {block: norm.draft_state, under: pre_fc_norm_hidden}
      - {block: draft_input, under: fc}
      - each: {j: range(num_nextn_predict_layers)}
        let: {attends: true, sparse: j in expert_layers or (j >= L and E > 0)}
        under: layers.{j}
        rules: [{block: draft_layer, rules: *layer}]
      - {block: norm.draft_head, under: norm}
