format: 2
held: {router: router.layer, router.layer: router.layer}
let: {assumed_tie: true, attention_biases: null, router_bits: 8}
rules:
  - block: needs
    let:
      keys:
        [intermediate_size, rms_norm_eps, num_key_value_heads, max_position_embeddings, attention_bias, logits_scaling,
         attention_multiplier, embedding_multiplier, residual_multiplier, num_local_experts, num_experts_per_tok]
