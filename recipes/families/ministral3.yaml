format: 2
extends: mistral
architectures: [Ministral3ForCausalLM]
defaults: {vocab_size: 131072, num_hidden_layers: 34, head_dim: 128}
