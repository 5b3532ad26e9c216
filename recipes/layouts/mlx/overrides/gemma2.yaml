format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads, head_dim, query_pre_attn_scalar]
  head: '"never"'
  reads_head_dim: true
  activation_key: '"hidden_activation"'
  activations: [gelu_pytorch_tanh]
  window: config["sliding_window"] if "sliding_window" in config else 4096
rules:
  - each: {key: [attn_logit_softcapping, final_logit_softcapping]}
    require: key not in config or config[key] != null
    why: mlx-lm cannot run Gemma 2 without its {key}
