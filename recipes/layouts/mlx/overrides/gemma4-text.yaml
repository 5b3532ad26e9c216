format: 2
held: {switch_mlp: experts.switch_glu}
let:
  needed:
    [intermediate_size, num_key_value_heads, layer_types, num_kv_shared_layers, use_double_wide_mlp,
     final_logit_softcapping]
  assumed_tie: true
  reads_head_dim: true
  activation_key: '"hidden_activation"'
  activations: [gelu_pytorch_tanh]
  with_rope: false # It reads rope_parameters as transformers does.
  router_bits: 8
  full_layers: '[i for i in range(L) if layer_types[i] == "full_attention"]'
rules:
  - require: L - 1 in full_layers
    why: transformers gives the last layer full attention, and mlx-lm goes by layer_types
  - each: {i: range(L)}
    when: '"per_layer_config" in config'
    let:
      own_keys: "[key for key in per_layer_config or [] if integers(key) == [i]]"
      own: per_layer_config[own_keys[0]] if len(own_keys) > 0 else null
    require: >-
      get(own, "head_dim", head_dim) == (global_head_dim if i in full_layers else head_dim)
      and get(own, "num_key_value_heads", num_key_value_heads) ==
      (num_global_key_value_heads if i in full_layers and attention_k_eq_v else num_key_value_heads)
    why: mlx-lm ignores per_layer_config; write out global_head_dim and num_global_key_value_heads to match it
  - when: get(config, "use_bidirectional_attention", null) == "all"
    warn: mlx-lm ignores use_bidirectional_attention, so its logits differ
