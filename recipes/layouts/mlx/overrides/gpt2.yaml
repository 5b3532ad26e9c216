format: 2
held: {transformer: model}
let:
  needed_sizes: [vocab_size, n_embd, n_layer, n_head]
  needed: [n_ctx, n_positions, layer_norm_epsilon]
  head: '"never"'
  attention_biases: true
  with_rope: false
  activation_key: '"activation_function"'
  activations: [gelu_new, gelu_pytorch_tanh, gelu_fast]
rules:
  - {require: I == 4 * H, why: mlx-lm takes n_inner to be 4 times the width}
  - when: not get(config, "scale_attn_weights", true) or get(config, "scale_attn_by_inverse_layer_idx", false)
    warn: mlx-lm scales attention by the head size alone, so its logits differ
