format: 2
let:
  needed_sizes: [vocab_size, hidden_size, num_hidden_layers]
  needed:
    [intermediate_size, num_heads, head_dim, state_size, conv_kernel, n_groups, use_bias, use_conv_bias,
     layer_norm_epsilon, time_step_limit, time_step_rank]
  assumed_tie: null
  with_rope: false
rules:
  - when: get(config, "layer_norm_epsilon", 1e-5) != 1e-5
    warn: mlx-lm takes layer_norm_epsilon to be 1e-5 before each mixer, so its logits differ
