format: 2
defaults: {rope_theta: 500000}
let:
  needed:
    [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, head_dim, moe_intermediate_size,
     num_experts_per_tok, decoder_sparse_step, mlp_only_layers, norm_topk_prob]
  assumed_tie: null
  assumed_base: null
  reads_head_dim: true
  router_bits: 8
rules:
  - state: {num_experts: E}
  - {require: not tie_word_embeddings, why: mlx-lm cannot load this model with a tied head}
  - when: not get(config, "norm_topk_prob", true)
    warn: mlx-lm obeys norm_topk_prob, and transformers always norms the experts' shares, so its logits differ
