format: 2
architectures: [Qwen3MoeForCausalLM]
defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 6144
  moe_intermediate_size: 768
  num_hidden_layers: 24
  num_attention_heads: 32
  num_key_value_heads: 4
  head_dim: hidden_size // num_attention_heads
  attention_bias: false
  tie_word_embeddings: false
  num_experts: get(config, "num_local_experts", 128)
  decoder_sparse_step: 1
  mlp_only_layers: []
let:
  L: num_hidden_layers
  H: hidden_size
  I: intermediate_size
  M: moe_intermediate_size
  E: num_experts
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  expert_layers: "[i for i in range(L) if E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0]"
  with_head_norms: true
  with_qkv_bias: attention_bias
  with_output_bias: attention_bias
rules:
  - block: vocabulary
  - block: layer
    each: {i: range(L)}
    let: {sparse: i in expert_layers}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: attention, under: self_attn}
      - {block: mlp, when: not sparse, under: mlp}
      - {block: router, when: sparse, under: mlp}
      - block: experts
        when: sparse
        under: mlp
        rules:
          - forms: {per_expert: [block: separate_experts], packed: [block: fused_experts]}
  - {block: norm.final, under: model.norm}
