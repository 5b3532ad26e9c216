format: 2
architectures: [Mamba2ForCausalLM]
defaults:
  vocab_size: 32768
  hidden_size: 4096
  num_hidden_layers: 64
  num_heads: 128
  n_groups: 8
  state_size: 128
  conv_kernel: 4
  expand: 2
  use_bias: false
  use_conv_bias: true
  tie_word_embeddings: false
let:
  L: num_hidden_layers
  H: hidden_size
  n: num_heads
  W: int(expand * H)
  g: n_groups
  N: state_size
  K: conv_kernel
  with_conv_bias: use_conv_bias
  with_projection_bias: use_bias
published: {model: backbone, embed_tokens: embeddings}
rules:
  - block: vocabulary
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: norm}
      - {block: mamba2, under: mixer}
  - {block: norm.final, under: model.norm_f}
