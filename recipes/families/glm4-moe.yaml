format: 2
extends: parts/shared-expert-layers
architectures: [Glm4MoeForCausalLM]
defaults:
  vocab_size: 151552
  hidden_size: 4096
  intermediate_size: 10944
  moe_intermediate_size: 1408
  num_hidden_layers: 46
  num_attention_heads: 96
  num_key_value_heads: 8
  head_dim: hidden_size // num_attention_heads
  n_routed_experts: 128
  n_shared_experts: 0 if "n_shared_experts" in config else 1
  first_k_dense_replace: 1
  use_qk_norm: false
  num_nextn_predict_layers: 1
let:
  G: num_key_value_heads
  P: head_dim
  E: get(config, "num_local_experts", n_routed_experts)
  expert_step: 1
  drafts: num_nextn_predict_layers
  with_latents: false
  with_qkv_bias: attention_bias
  with_head_norms: use_qk_norm
  router_bias: '"gate.e_score_correction_bias"'
  router_bias_dtype: '"float32"'
