format: 2
extends: parts/shared-expert-layers
architectures: [DeepseekV3ForCausalLM]
defaults:
  vocab_size: 129280
  hidden_size: 7168
  intermediate_size: 18432
  moe_intermediate_size: 2048
  num_hidden_layers: 61
  num_attention_heads: 128
  n_routed_experts: 0 if "n_routed_experts" in config else 256
  n_shared_experts: 0 if "n_shared_experts" in config else 1
  first_k_dense_replace: 3
  moe_layer_freq: 1
  q_lora_rank: 0 if "q_lora_rank" in config else 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  num_nextn_predict_layers: 1
let:
  E: get(config, "num_local_experts", n_routed_experts)
  expert_step: moe_layer_freq
  drafts: num_nextn_predict_layers
  with_latents: true
  with_latent_bias: attention_bias
  router_bias: '"gate.e_score_correction_bias"'
  router_bias_dtype: '"float32"'
