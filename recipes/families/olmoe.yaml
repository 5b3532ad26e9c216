format: 2
extends: parts/decoder
architectures: [OlmoeForCausalLM]
defaults:
  vocab_size: 50304
  hidden_size: 2048
  intermediate_size: 2048
  num_hidden_layers: 16
  num_attention_heads: 16
  num_experts: 64
  attention_bias: false
let:
  E: get(config, "num_local_experts", num_experts)
  M: intermediate_size
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: attention, under: self_attn, rules: [block: norms_across_heads]}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: router, under: mlp}
      - block: experts
        under: mlp
        rules: [forms: {per_expert: [block: separate_experts], packed: [block: fused_experts]}]
