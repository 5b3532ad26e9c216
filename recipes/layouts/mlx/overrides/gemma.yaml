format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads, head_dim]
  head: '"never"'
  attention_biases: false
  scales_rope: false
  reads_layer_types: false
  activations: [gelu_pytorch_tanh, gelu]
rules:
  - warn: mlx-lm computes Gemma's GELU exactly, and its authors with tanh, so its logits differ slightly
