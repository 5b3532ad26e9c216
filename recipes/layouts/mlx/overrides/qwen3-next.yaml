format: 2
defaults: {partial_rotary_factor: 0.25}
let: {assumed_base: null, assumed_share: null}
rules:
  - block: needs
    let:
      keys:
        [intermediate_size, max_position_embeddings, num_experts, num_experts_per_tok, decoder_sparse_step,
         mlp_only_layers, moe_intermediate_size, shared_expert_intermediate_size, norm_topk_prob]
