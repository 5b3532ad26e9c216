format: 2
extends: parts/delta-net-layers
architectures: [Qwen3NextForCausalLM]
defaults:
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 5632
  moe_intermediate_size: 512
  shared_expert_intermediate_size: 512
  num_hidden_layers: 48
  num_key_value_heads: 2
  num_experts: 512
  decoder_sparse_step: 1
  mlp_only_layers: []
  num_nextn_predict_layers: 1 # The released config does not announce its draft.
let:
  E: num_experts
  expert_layers: "[i for i in range(L) if E > 0 and i not in mlp_only_layers and (i + 1) % decoder_sparse_step == 0]"
  inputs_by_group: true
