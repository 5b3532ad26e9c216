# A model as torchtitan 0.2 trains it. Its blocks are written towards hf.
format: 2
to: hf
only: [llama, qwen3, qwen3-moe, deepseek-v3]
checked:
  llama: the names in torchtitan 0.2.2; transformers 5.27.1
  qwen3: &names the names in torchtitan 0.2.2
  qwen3-moe: *names
  deepseek-v3: *names
serve: vllm serve {out}
let:
  head: '"output"'
  moe_module: '"moe"'
  routing_bias: '"expert_bias"'
  latent_up: '"wkv_b"'
  # RoPE turns adjacent rows of a head together, where transformers turns row j with row j + P/2.
  turns_neighbours: true
rules:
  - {drop: freqs_cis, why: rotary tables are computed from the config}
