format: 2
extends: parts/decoder
architectures: [Qwen2MoeForCausalLM]
defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 5632
  moe_intermediate_size: 1408
  shared_expert_intermediate_size: 5632
  num_hidden_layers: 24
  num_attention_heads: 16
  num_key_value_heads: 16
  num_experts: 60
  decoder_sparse_step: 1
  mlp_only_layers: []
  qkv_bias: true
let:
  E: num_experts
  M: moe_intermediate_size
  expert_layers: "[i for i in range(L) if E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0]"
  with_qkv_bias: qkv_bias
  mixture: '"mlp"'
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: mlp, when: i not in expert_layers, let: {I: intermediate_size}, under: mlp}
      - when: i in expert_layers
        rules:
          - {block: router, under: mlp}
          - block: experts
            under: mlp
            rules: [forms: {per_expert: [block: separate_experts], packed: [block: fused_experts]}]
          - {block: shared_expert, let: {I: shared_expert_intermediate_size}, under: mlp.shared_expert}
          - {block: shared_expert_gate, under: mlp.shared_expert_gate}
