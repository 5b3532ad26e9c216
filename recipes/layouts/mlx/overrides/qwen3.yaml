format: 2
let:
  needed: [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim]
  assumed_tie: null
  assumed_base: null
  attention_biases: false
  reads_head_dim: true
  reads_rope_parameters: true
