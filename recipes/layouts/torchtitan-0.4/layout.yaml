# A model as torchtitan 0.4 saves it, with its projections fused.
format: 2
extends: torchtitan-0.3
checked:
  llama: &trainer torchtitan 0.4.0
  qwen3: the names in torchtitan 0.4.0
  qwen3-moe: *trainer
  deepseek-v3: *trainer
let: {moe_module: '"feed_forward"', latent_up: '"inner_attention.wkv_b"'}
