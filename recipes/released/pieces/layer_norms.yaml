# The two norms of a pre-norm decoder layer.
format: 1
defaults: {norm_mean: 1}
rules:
  - {from: input_layernorm.weight, shape: [H], init: [norm_mean, 0.1]}
  - {from: post_attention_layernorm.weight, shape: [H], init: [norm_mean, 0.1]}
