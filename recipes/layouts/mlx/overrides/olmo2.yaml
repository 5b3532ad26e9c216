format: 2
let:
  needed: [intermediate_size, rms_norm_eps]
  assumed_tie: true
  attention_biases: null
  reads_head_dim: true
  scales_rope: true
