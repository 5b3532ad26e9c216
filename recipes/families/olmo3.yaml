format: 2
extends: olmo2
architectures: [Olmo3ForCausalLM]
