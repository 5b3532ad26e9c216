format: 2
defaults:
  linear_num_value_heads: 32
  linear_value_head_dim: 128
  router_score_function: '"sigmoid"'
  router_bias_correction: true
  norm_topk_prob: true
  kda_allow_negative_eigenvalues: false
let: {with_remote_code: true}
rules:
  - {require: stages == 1, why: vLLM has no pipeline parallelism for AliceAI; use --tp and --ep}
  - require: linear_num_value_heads == linear_num_key_heads and linear_value_head_dim == linear_key_head_dim
    why: vLLM needs as many value heads as key heads, of the same size
  - require: router_score_function == "sigmoid" and router_bias_correction and norm_topk_prob
    why: vLLM needs a sigmoid router with a bias and normalised weights
  - {require: not kda_allow_negative_eigenvalues, why: vLLM refuses negative eigenvalues}
  - {require: not tie_word_embeddings, why: vLLM cannot tie AliceAI's head}
