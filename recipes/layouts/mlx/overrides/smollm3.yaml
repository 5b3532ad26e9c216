format: 2
defaults: {rope_theta: 2000000}
let: {needed: [intermediate_size, rms_norm_eps, num_key_value_heads]}
