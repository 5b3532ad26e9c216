format: 2
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, attention_bias, mlp_bias,
     logits_scaling, attention_multiplier, embedding_multiplier, residual_multiplier]
  assumed_base: null
  reads_head_dim: false
  reads_layer_types: false
  output_bits: 8
