# The layers of DeepSeek and GLM-4-MoE: dense ones first, then routed experts beside a shared one.
# A draft is one more such layer, numbered on from the model's own.
format: 2
defaults: {attention_bias: false, tie_word_embeddings: false}
let:
  L: num_hidden_layers
  H: hidden_size
  Q: num_attention_heads
  M: moe_intermediate_size
  expert_layers: "[i for i in range(first_k_dense_replace, L + drafts) if E > 0 and i % expert_step == 0]"
  mixture: '"mlp"'
rules:
  - block: vocabulary.with_drafts
  - block: layer
    each: {i: range(L)}
    let: {sparse: i in expert_layers}
    under: model.layers.{i}
    rules: &layer
      - {block: norm.attention, under: input_layernorm}
      - {block: latent_attention, when: with_latents, under: self_attn}
      - {block: attention, when: not with_latents, under: self_attn}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: mlp, when: not sparse, let: {I: intermediate_size}, under: mlp}
      - {block: router, when: sparse, under: mlp}
      - block: experts
        when: sparse
        under: mlp
        rules: [forms: {per_expert: [block: separate_experts], packed: [block: fused_experts]}]
      - block: shared_expert
        when: sparse and n_shared_experts > 0
        let: {I: M * n_shared_experts}
        under: mlp.shared_experts
  - {block: norm.final, under: model.norm}
  - block: drafts
    each: {j: range(drafts)}
    let: {sparse: L + j in expert_layers}
    under: model.layers.{L + j}
    rules:
      - {block: norm.draft_token, under: enorm}
      - {block: norm.draft_state, under: hnorm}
      - {block: draft_input, under: eh_proj}
      - {block: draft_layer, rules: *layer}
      - {block: norm.draft_head, under: shared_head.norm}
