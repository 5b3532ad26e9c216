# The Step-3.5 configs that are refused, and those that vLLM does not take.
format: 1
defaults:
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
rules:
  - require: use_moe_router_bias and norm_expert_weight and need_fp32_gate and moe_router_activation == "sigmoid"
    why: only a float32 sigmoid router with a bias and normalised weights is covered
  - require: att_impl_type == "GQA" and use_rope_layers == [] and not attention_bias
    why: only grouped-query attention with no bias and with RoPE in every layer is covered
  - {require: not tie_word_embeddings, why: Step-3.5 has no tied head}
  - when: num_attention_groups == 1 or len([i for i in moe_layers if i < L]) == 0
    warn: vLLM needs more than one key/value head and at least one layer of experts, so it will not load this model
  - when: len([p for p in first(partial_rotary_factors, L) if p not in [0.5, 1]]) > 0
    warn: vLLM takes only 0.5 or 1 in partial_rotary_factors, so it will not load this model
  - when: len([i for i in moe_layers if i < min(L, len(swiglu_limits)) and swiglu_limits[i] not in [null, 0, 7]]) > 0
    warn: vLLM takes only 0 or 7 in swiglu_limits, so it will not load this model
