# A model as torchtitan 0.3 saves it.
format: 2
extends: torchtitan
checked:
  llama: torchtitan 0.3.0
  qwen3: &names the names in torchtitan 0.3.0
  qwen3-moe: *names
  deepseek-v3: *names
let: {head: '"lm_head"', routing_bias: '"expert_bias_E"'}
rules:
  - {drop: mtp_layers.**, why: draft layers are not converted to or from a trainer's layout}
