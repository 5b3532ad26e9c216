format: 2
let:
  needed: [intermediate_size, num_key_value_heads]
  assumed_tie: true
  assumed_base: 100000
  attention_biases: true
  activations: [gelu]
  usual_activation: '"gelu_pytorch_tanh"'
  window: get(config, "sliding_window", null)
