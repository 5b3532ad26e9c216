format: 2
let:
  ranks_may_outnumber_experts: true
  router_in_float32: true
  router_bias_held_as: '"experts.routed_experts.e_score_correction_bias"'
held: {backbone: model, embeddings: embed_tokens, experts.gate: gate}
rules:
  - require: E == 0 or n_shared_experts <= 1
    why: vLLM widens the shared expert by n_shared_experts, and transformers does not
  - {require: E == 0 or n_shared_experts == 0 or not mlp_bias, why: vLLM's shared expert has no biases}
