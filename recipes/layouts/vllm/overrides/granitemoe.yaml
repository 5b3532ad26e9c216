format: 2
let: {ends_on_every_stage: true}
rules:
  - {require: not attention_bias, why: vLLM's attention for this model has no biases}
