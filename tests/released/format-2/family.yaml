format: 2
extends: qwen3-moe
architectures: [Qwen3MoeForCausalLM]
defaults: {num_hidden_layers: 2}
