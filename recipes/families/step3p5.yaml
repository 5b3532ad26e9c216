format: 2
architectures: [Step3p5ForCausalLM]
defaults:
  attention_other_setting: null
  use_moe_router_bias: true
  norm_expert_weight: true
  need_fp32_gate: true
  moe_router_activation: '"sigmoid"'
  att_impl_type: '"GQA"'
  use_rope_layers: []
  tie_word_embeddings: false
  attention_bias: false
  partial_rotary_factors: []
  swiglu_limits: []
let:
  L: num_hidden_layers
  H: hidden_size
  E: moe_num_experts
  M: moe_intermediate_size
  other: attention_other_setting
  expert_layers: integers(moe_layers_enum)
  with_head_norms: true
  norm_offset: 1
  mixture: '"moe"'
  router_bias: '"router_bias"'
  router_bias_dtype: '"float32"'
reverse_config:
  num_nextn_predict_layers: 0
  layer_types: first(layer_types, L)
  rope_theta: first(rope_theta, L)
  partial_rotary_factors: first(partial_rotary_factors, L)
  swiglu_limits: first(swiglu_limits, L)
  swiglu_limits_shared: first(swiglu_limits_shared, L)
rules:
  - require: use_moe_router_bias and norm_expert_weight and need_fp32_gate and moe_router_activation == "sigmoid"
    why: only a float32 sigmoid router with a bias and normalised weights is covered
  - require: att_impl_type == "GQA" and use_rope_layers == [] and not attention_bias
    why: only grouped-query attention with no bias and with RoPE in every layer is covered
  - {require: not tie_word_embeddings, why: Step-3.5 has no tied head}
  - block: vocabulary
  - block: layer
    each: {i: range(L)}
    let:
      own: other if layer_types[i] == get(other, "attention_type", null) else null
      Q: get(own, "num_attention_heads", num_attention_heads)
      G: get(own, "num_attention_groups", num_attention_groups)
      P: get(own, "head_dim", head_dim)
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: input_layernorm}
      - {block: norm.mlp, under: post_attention_layernorm}
      - {block: attention, under: self_attn}
      - {block: head_gate, when: use_head_wise_attn_gate, under: self_attn.g_proj}
      - {block: mlp, when: i not in expert_layers, let: {I: intermediate_size}, under: mlp}
      - when: i in expert_layers
        rules:
          - {block: router, under: moe}
          - {block: shared_expert, let: {I: share_expert_dim}, under: share_expert}
          - block: experts
            under: moe
            rules:
              - forms: {packed: [block: packed_experts], per_expert: [block: separate_experts]}
  - {block: norm.final, under: model.norm}
  - {drop: "model.layers.{i}.**", where: i >= L, why: layers past the last are the draft model's}
