format: 2
held: {switch_mlp.up_proj: switch_mlp.fc1, switch_mlp.down_proj: switch_mlp.fc2}
let:
  needed_sizes: [vocab_size, hidden_size, num_attention_heads]
  needed:
    [intermediate_size, num_key_value_heads, max_position_embeddings, head_dim, attention_bias, mlp_bias, use_bias,
     use_conv_bias, mamba_proj_bias, mamba_num_heads, mamba_head_dim, ssm_state_size, conv_kernel, n_groups,
     layer_norm_epsilon]
  head: '"always"'
  reads_head_dim: true
  with_rope: false
  activation_key: '"mlp_hidden_act"'
  activations: [relu2]
  router_bits: false
rules:
  - require: get(config, "mamba_proj_bias", use_bias) == use_bias
    why: mlx-lm goes by mamba_proj_bias, and transformers by use_bias
  - require: not get(config, "attention_bias", false)
    why: mlx-lm obeys attention_bias, and transformers has no such biases
