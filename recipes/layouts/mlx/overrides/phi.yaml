format: 2
defaults: {partial_rotary_factor: 0.5}
let:
  needed: [intermediate_size, num_key_value_heads]
  head: '"always"'
  attention_biases: true
  assumed_share: 0.4
  activations: [gelu_new, gelu_pytorch_tanh]
rules:
  - {require: not qk_layernorm, why: mlx-lm's Phi has no qk_layernorm}
