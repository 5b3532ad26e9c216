format: 2
extends: qwen3.5-text
architectures: [Qwen3_5MoeForCausalLM]
defaults:
  hidden_size: 2048
  moe_intermediate_size: 512
  shared_expert_intermediate_size: 512
  num_hidden_layers: 40
  num_key_value_heads: 2
  num_experts: 256
let: {E: num_experts, expert_layers: range(L)}
