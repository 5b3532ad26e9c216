format: 2
defaults: {query_pre_attn_scalar: 256, sliding_window: 4096}
let:
  with_head_size: true
  activation: get(config, "hidden_activation", "gelu_pytorch_tanh")
  engine_activations: [gelu_pytorch_tanh, gelu_new]
  # llama.cpp knows the 27B model by its depth.
  query_scalar: H // Q if L == depth_of_27b else P
  engine_layer_types: '["sliding_attention" if (i + 1) % period else "full_attention" for i in range(L)]'
config_from_file:
  query_pre_attn_scalar: H // Q if file_layers == depth_of_27b else file_head_size
  hidden_activation: '"gelu_pytorch_tanh"'
rules:
  - require: query_pre_attn_scalar == query_scalar
    why: llama.cpp has no key for query_pre_attn_scalar, and takes it as {query_scalar} in this model
  - require: get(config, "layer_types", engine_layer_types) == engine_layer_types
    why: llama.cpp gives full attention to the last of every {period} layers, which layer_types does not follow
  - require: not get(config, "use_bidirectional_attention", false)
    why: llama.cpp's attention is causal in this model
  - require: '"sliding_window" not in config or config["sliding_window"] != null'
    why: this model needs a sliding_window
