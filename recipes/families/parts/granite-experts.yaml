# Granite's layers of experts. A family adds what mixes the tokens.
format: 2
extends: parts/decoder
defaults:
  vocab_size: 32000
  hidden_size: 4096
  intermediate_size: 11008
  num_hidden_layers: 32
  num_attention_heads: 32
  num_local_experts: 8
  attention_bias: false
let: {E: num_local_experts, M: intermediate_size, with_qkv_bias: attention_bias, with_output_bias: attention_bias}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - when: E > 0
        under: block_sparse_moe
        rules:
          - forms:
              as_released: [{block: router, published: {gate: router.layer}}]
              in_memory: [{block: router, published: {gate: router}}]
          - block: experts
            rules:
              - forms:
                  as_released:
                    - block: fused_experts
                      published: {experts.gate_up_proj: input_linear.weight, experts.down_proj: output_linear.weight}
                  packed: [block: fused_experts]
                  per_expert: [block: separate_experts]
