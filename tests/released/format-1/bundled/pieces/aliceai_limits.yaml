# The AliceAI configs that vLLM refuses or would compute differently.
format: 1
defaults:
  linear_num_value_heads: 32
  linear_value_head_dim: 128
  router_score_function: '"sigmoid"'
  router_bias_correction: true
  norm_topk_prob: true
  kda_allow_negative_eigenvalues: false
  hidden_act: '"silu"'
  tie_word_embeddings: false
  rope_scaling: null
rules:
  - require: linear_num_value_heads == linear_num_key_heads and linear_value_head_dim == linear_key_head_dim
    why: vLLM needs as many value heads as key heads, of the same size
  - require: router_score_function == "sigmoid" and router_bias_correction and norm_topk_prob
    why: vLLM needs a sigmoid router with a bias and normalised weights
  - {require: not kda_allow_negative_eigenvalues, why: vLLM refuses negative eigenvalues}
  - {require: linear_conv_kernel_dim >= 2, why: the convolution needs at least two taps}
  - {require: hidden_act == "silu", why: AliceAI's hidden_act must be silu}
  - {require: not tie_word_embeddings, why: vLLM cannot tie AliceAI's head}
  - {require: rope_scaling == null, why: AliceAI has no RoPE scaling}
  - require: >-
      len(layer_types) == num_hidden_layers
      and [kind for kind in layer_types if kind not in ["linear_attention", "full_attention"]] == []
    why: layer_types needs linear_attention or full_attention for each layer
