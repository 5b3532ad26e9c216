format: 2
defaults: {partial_rotary_factor: 0.5}
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads, head_dim, attention_bias]
  head: '"always"'
  assumed_base: null
  assumed_share: null
  attention_biases: null
  reads_head_dim: true
