# Megatron's GPT model, under the keys of a torch_dist checkpoint with its layers numbered. Written towards hf.
format: 2
to: hf
only: [llama, mistral, mixtral, qwen2, qwen3, qwen3-moe, deepseek-v3]
checked:
  llama: &trainer Megatron Core 0.16
  mistral: *trainer
  mixtral: *trainer
  qwen2: Megatron Core 0.16, 0.19
  qwen3: *trainer
  qwen3-moe: *trainer
  deepseek-v3: *trainer
serve: vllm serve {out}
let:
  turns_neighbours: get(trainer_settings, "rotary_interleaved", false)
  gains_from_zero: get(trainer_settings, "layernorm_zero_centered_gamma", false)
rules:
  - {drop: mtp.**, why: draft layers are not converted to or from a trainer's layout}
