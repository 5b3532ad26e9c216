# Layers whose experts are all routed, under Mixtral's names.
format: 2
extends: parts/decoder
let: {E: 'get(config, "num_experts", num_local_experts)', M: intermediate_size}
spellings: {as_released: {}, in_memory: {block_sparse_moe: mlp}}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: router, under: block_sparse_moe}
      - block: experts
        under: block_sparse_moe
        rules:
          - forms:
              per_expert: [{block: separate_experts, published: {gate_proj: w1, up_proj: w3, down_proj: w2}}]
              packed: [block: fused_experts]
              per_expert_by_role: [block: separate_experts]
