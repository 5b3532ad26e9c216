format: 2
defaults: {rope_theta: 500000}
let: {needed: [num_key_value_heads], head: '"never"', assumed_base: 8000000, attention_biases: null}
