format: 2
extends: qwen2
architectures: [Qwen3ForCausalLM]
defaults: {head_dim: 128}
let: {with_head_norms: true, with_qkv_bias: attention_bias, with_output_bias: attention_bias}
