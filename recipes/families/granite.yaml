format: 2
extends: llama
architectures: [GraniteForCausalLM]
