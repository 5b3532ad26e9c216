format: 2
architectures: [Step3p5ForCausalLM]
# Those of transformers' config class, which vLLM uses. It saves some of the authors' keys under other names.
defaults:
  vocab_size: 128815
  hidden_size: 4096
  intermediate_size: 11264
  num_hidden_layers: 45
  num_attention_heads: 64
  num_attention_groups: get(config, "num_key_value_heads", 8)
  head_dim: 128
  attention_other_setting: null
  num_sliding_attention_heads: get(attention_other_setting, "num_attention_heads", num_attention_heads)
  layer_types: '["full_attention" for i in range(num_hidden_layers)]'
  use_head_wise_attn_gate: false
  attention_bias: false
  att_impl_type: '"GQA"'
  moe_num_experts: get(config, "n_routed_experts", 288)
  moe_intermediate_size: 1280
  share_expert_dims: get(config, "share_expert_dim", 1280)
  mlp_layer_types: null
  mtp_layer_types: '["full_attention" for j in range(drafts)]'
  mtp_mlp_layer_types: []
  moe_layers_enum: null
  moe_layer_freq: "[i >= 3 for i in range(num_hidden_layers)]"
  use_moe_router_bias: true
  need_fp32_gate: true
  moe_router_activation: '"sigmoid"'
  tie_word_embeddings: false
  partial_rotary_factors: []
  swiglu_limits: []
let:
  L: num_hidden_layers
  H: hidden_size
  E: moe_num_experts
  M: moe_intermediate_size
  other: attention_other_setting
  other_type: get(other, "attention_type", "sliding_attention")
  expert_layers: >-
    [i for i in range(len(mlp_layer_types) + len(mtp_mlp_layer_types)) if "sparse" ==
    (mlp_layer_types[i] if i < len(mlp_layer_types) else mtp_mlp_layer_types[i - len(mlp_layer_types)])]
    if mlp_layer_types != null
    else integers(moe_layers_enum) if moe_layers_enum != null
    else [i for i in range(L) if moe_layer_freq[i]]
  with_qkv_bias: attention_bias
  with_head_norms: true
  norm_offset: 1
  mixture: '"moe"'
  router_bias: '"router_bias"'
  router_bias_dtype: '"float32"'
  drafts: get(config, "num_nextn_predict_layers", 0)
published: {shared_head.head: transformer.shared_head.output, shared_head.norm: transformer.shared_head.norm}
reverse_config:
  num_nextn_predict_layers: 0
  layer_types: first(layer_types, L)
  mlp_layer_types: first(mlp_layer_types, L)
  use_rope_layers: first(use_rope_layers, L)
  rope_theta: first(rope_theta, L)
  partial_rotary_factors: first(partial_rotary_factors, L)
  swiglu_limits: first(swiglu_limits, L)
  swiglu_limits_shared: first(swiglu_limits_shared, L)
rules:
  - require: use_moe_router_bias and need_fp32_gate and moe_router_activation in ["sigmoid", "softmax"]
    why: only a float32 router with a bias, and with sigmoid or softmax scores, is covered
  - {require: att_impl_type == "GQA", why: only grouped-query attention is covered}
  - {require: not tie_word_embeddings, why: Step-3.5 has no tied head}
  - block: vocabulary.with_drafts
  - block: layer
    each: {i: range(L)}
    let: &by_layer
      kind: layer_types[i] if i < max(L, len(layer_types)) else mtp_layer_types[i - len(layer_types)]
      own: other if kind == other_type else null
      Q: num_sliding_attention_heads if kind == other_type else num_attention_heads
      G: get(own, "num_attention_groups", num_attention_groups)
      P: get(own, "head_dim", head_dim)
    under: model.layers.{i}
    rules: &layer
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: attention, under: self_attn}
      - {block: head_gate, when: use_head_wise_attn_gate, under: self_attn.g_proj}
      - {block: mlp, when: i not in expert_layers, let: {I: intermediate_size}, under: mlp}
      - when: i in expert_layers
        rules:
          - {block: router, under: moe}
          - {block: shared_expert, let: {I: share_expert_dims}, under: share_expert}
          - block: experts
            under: moe
            rules:
              - forms: {packed: [block: packed_experts], per_expert: [block: separate_experts]}
  - {block: norm.final, under: model.norm}
  - block: drafts
    each: {j: range(drafts)}
    let: {i: L + j}
    under: model.layers.{L + j}
    rules:
      - {block: norm.draft_token, under: enorm}
      - {block: norm.draft_state, under: hnorm}
      - {block: draft_input, under: eh_proj}
      - {block: draft_layer, let: *by_layer, rules: *layer}
      - {block: norm.draft_head, under: shared_head.norm}
  - {drop: "model.layers.{i}.**", where: i >= L + drafts, why: layers past the last are the draft model's}
