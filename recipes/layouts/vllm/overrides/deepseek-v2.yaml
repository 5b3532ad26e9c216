format: 2
let: {every_stage_needs_experts: false}
rules:
  - {require: not mlp_bias, why: vLLM's MLP for this model has no biases}
  - block: deepseek_routing
