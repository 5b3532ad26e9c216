format: 2
extends: parts/gemma-layers
architectures: [Gemma3ForCausalLM]
defaults: {vocab_size: 262208}
let: {with_head_norms: true}
