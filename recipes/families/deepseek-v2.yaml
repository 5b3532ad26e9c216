format: 2
extends: parts/shared-expert-layers
architectures: [DeepseekV2ForCausalLM]
defaults:
  vocab_size: 102400
  hidden_size: 4096
  intermediate_size: 11008
  moe_intermediate_size: 1407
  num_hidden_layers: 32
  num_attention_heads: 32
  n_routed_experts: 0 if "n_routed_experts" in config else 64
  n_shared_experts: 0 if "n_shared_experts" in config else 2
  first_k_dense_replace: 0
  moe_layer_freq: 1
  q_lora_rank: 0 if "q_lora_rank" in config else 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  mlp_bias: false
let:
  E: get(config, "num_experts", n_routed_experts)
  expert_step: moe_layer_freq
  drafts: 0
  with_latents: true
  with_latent_bias: attention_bias
  with_mlp_bias: mlp_bias
