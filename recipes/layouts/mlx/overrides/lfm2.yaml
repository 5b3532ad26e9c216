format: 2
defaults: {rope_theta: 1000000}
let:
  needed:
    [num_key_value_heads, max_position_embeddings, norm_eps, conv_bias, conv_L_cache, block_dim, block_multiple_of,
     block_ffn_dim_multiplier, block_auto_adjust_ff_dim]
  head: '"never"'
  assumed_base: 1000000
  reads_rope_parameters: true
rules:
  - {require: '"full_attention" in layer_types and "conv" in layer_types', why: mlx-lm needs both kinds of layer}
