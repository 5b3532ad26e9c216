format: 2
extends: parts/gemma-layers
architectures: [Gemma2ForCausalLM]
defaults: {vocab_size: 256000}
