format: 2
extends: parts/decoder
architectures: [NemotronHForCausalLM]
defaults:
  vocab_size: 131072
  hidden_size: 4096
  intermediate_size: 21504
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 8
  head_dim: 128
  mamba_num_heads: 128
  mamba_head_dim: 64
  ssm_state_size: 128
  n_groups: 8
  conv_kernel: 4
  use_conv_bias: true
  use_bias: false
  mlp_bias: false
  n_routed_experts: 8
  n_shared_experts: 1
  moe_intermediate_size: 7688
  moe_shared_expert_intermediate_size: 7688
  moe_latent_size: null
let:
  # A list of words, or a text with one letter for each layer.
  kinds: get(config, "layers_block_type", get(config, "layer_types", get(config, "hybrid_override_pattern", "ME*-")))
  L: len(kinds)
  expert_layers: '[i for i in range(L) if kinds[i] in ["E", "moe"]]'
  mlp_layers: '[i for i in range(L) if kinds[i] in ["-", "mlp"]]'
  E: get(config, "num_local_experts", n_routed_experts) if len(expert_layers) > 0 else 0
  M: moe_intermediate_size
  n: mamba_num_heads
  W: n * mamba_head_dim
  g: get(config, "mamba_n_groups", n_groups)
  N: ssm_state_size
  K: get(config, "mamba_d_conv", conv_kernel)
  with_conv_bias: get(config, "mamba_conv_bias", use_conv_bias)
  with_projection_bias: use_bias
  with_mlp_bias: mlp_bias
  tie_word_embeddings: false # Its code never ties them.
  mixture: '"mixer"'
  router_bias: '"gate.e_score_correction_bias"'
  router_bias_dtype: '"float32"'
published: {model: backbone, embed_tokens: embeddings, model.norm: backbone.norm_f}
spellings: {as_released: {}, in_memory: {backbone: model}}
reverse_config: {num_nextn_predict_layers: 0}
rules:
  - block: layer
    each: {i: range(L)}
    under: model.layers.{i}
    rules:
      - {block: norm.attention, under: norm}
      - {block: mamba2, when: 'kinds[i] in ["M", "mamba", "linear_attention"]', under: mixer}
      - {block: attention, when: 'kinds[i] in ["*", "attention", "full_attention"]', under: mixer}
      - {block: plain_mlp, when: i in mlp_layers, let: {I: intermediate_size}, under: mixer}
      - when: i in expert_layers
        rules:
          - {block: router, under: mixer}
          - block: shared_plain_expert
            when: n_shared_experts > 0
            let: {I: moe_shared_expert_intermediate_size}
            under: mixer.shared_experts
          - {block: expert_latents, when: moe_latent_size != null, let: {D: moe_latent_size}, under: mixer}
          - block: experts
            let: {H: moe_latent_size or hidden_size}
            under: mixer
            rules: [forms: {per_expert: [block: separate_plain_experts], packed: [block: packed_plain_experts]}]
  - {drop: mtp.**, why: Nemotron-H's draft layers are not covered}
