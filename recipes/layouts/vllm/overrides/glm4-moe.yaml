format: 2
let: {router_in_float32: true, router_bias_held_as: '"experts.routed_experts.e_score_correction_bias"'}
held: {experts.gate: gate}
rules:
  - {require: first_k_dense_replace < L, why: vLLM needs at least one layer of experts}
