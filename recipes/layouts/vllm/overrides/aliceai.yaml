format: 2
defaults:
  linear_num_value_heads: 32
  linear_value_head_dim: 128
  router_score_function: '"sigmoid"'
  router_bias_correction: true
  norm_topk_prob: true
  rope_scaling: null
  kda_allow_negative_eigenvalues: false
let: {with_remote_code: true}
rules:
  - {require: stages == 1, why: vLLM has no pipeline parallelism for AliceAI; use --tp and --ep}
  - require: linear_num_value_heads == linear_num_key_heads and linear_value_head_dim == linear_key_head_dim
    why: vLLM needs as many value heads as key heads, of the same size
  - require: router_score_function == "sigmoid" and router_bias_correction
    why: vLLM needs a sigmoid router with a bias
  - {require: not kda_allow_negative_eigenvalues, why: vLLM refuses negative eigenvalues}
  - {require: not tie_word_embeddings, why: vLLM cannot tie AliceAI's head}
  - when: not norm_topk_prob or rope_scaling != null
    warn: vLLM and the reference obey norm_topk_prob and rope_scaling, which the authors' code does not read
  - when: shared_expert_intermediate_size == 0
    warn: with no shared expert, vLLM 0.35.0 scores its gate as one more expert, and fails or gives other logits
