format: 2
extends: [parts/decoder, parts/qwen3-tower]
architectures: [Qwen3VLMoeForConditionalGeneration]
defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 5632
  moe_intermediate_size: 1408
  num_hidden_layers: 24
  num_attention_heads: 16
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 16
  num_local_experts: 60
  decoder_sparse_step: 1
  mlp_only_layers: []
  attention_bias: false
let:
  I: intermediate_size
  E: get(config, "num_experts", num_local_experts)
  M: moe_intermediate_size
  expert_layers: "[i for i in range(L) if E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0]"
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
  with_head_norms: true
rules:
  - block: layer
    each: {i: range(L)}
    let: {sparse: i in expert_layers}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: mlp, when: not sparse, under: mlp}
      - {block: router, when: sparse, under: mlp}
      - block: experts
        when: sparse
        under: mlp
        rules:
          - forms:
              as_released: [block: transposed_experts]
              packed: [block: fused_experts]
              per_expert: [block: separate_experts]
