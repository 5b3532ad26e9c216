# Each variant is the config of a case in golden/families, with changes. After an edit, run `make vllm-record`.
#   splits    what to record: vllm, then any of -mtp, -tpN, -ppN, -ep
#   part      start from this part of the case's config; `without` lists keys to leave out
#   experts   `packed` or `input-major`, if not as transformers saves them
#   fp8       the block size, a pattern for the matrices left alone, and the config key that lists them
#   refused   splits that vLLM loads but would get wrong, so that weightsmith must refuse them
#   converted splits that only vLLM's default loader fails on, so that there is nothing to compare with
# A variant named CASE-other has other sizes and layers, and the other tying if vLLM has it.
# Its sizes suit vLLM's CPU kernels.

parts:
  - &dense [vllm, vllm-tp4, vllm-pp2]
  - &sparse [vllm, vllm-tp4, vllm-pp2, vllm-tp4-ep]
  - &drafted [vllm, vllm-tp4, vllm-pp2, vllm-tp4-ep, vllm-mtp, vllm-mtp-tp4, vllm-mtp-tp4-ep]
  - &halves [vllm-tp2]
  - &two [vllm, vllm-tp2]
  - &two-sparse [vllm, vllm-tp2, vllm-tp2-ep]
  - &two-drafted [vllm, vllm-tp2, vllm-tp2-ep, vllm-mtp, vllm-mtp-tp2, vllm-mtp-tp2-ep]
  - &encoder {hidden_size: 128, intermediate_size: 160, num_attention_heads: 4, num_hidden_layers: 3, vocab_size: 200}
  - &sizes {<<: *encoder, num_key_value_heads: 2}
  - &wide-heads {<<: *sizes, hidden_size: 96, num_attention_heads: 8, head_dim: 32}
  - &tied {tie_word_embeddings: true}
  - &untied {tie_word_embeddings: false}
  - &windows {layer_types: [sliding_attention, full_attention, sliding_attention]}
  - &full {layer_types: [full_attention, full_attention, full_attention]}
  - &local-experts {num_local_experts: 6, intermediate_size: 64}
  - &routed {n_routed_experts: 6, moe_intermediate_size: 64, first_k_dense_replace: 2, num_hidden_layers: 4}
  - &latent
    <<: [*routed, *sizes]
    num_key_value_heads: 4
    q_lora_rank: 96
    kv_lora_rank: 64
    qk_nope_head_dim: 32
    qk_rope_head_dim: 16
    qk_head_dim: 48
    head_dim: 16
    v_head_dim: 32
  - &delta-net
    <<: *wide-heads
    layer_types: [linear_attention, linear_attention, full_attention]
    linear_num_key_heads: 4
    linear_num_value_heads: 8
    linear_key_head_dim: 32
    linear_value_head_dim: 32
  - &qwen-experts {num_experts: 6, moe_intermediate_size: 64, shared_expert_intermediate_size: 128}
  - &mrope {rope_parameters: {mrope_section: [8, 4, 4]}}
  - &half-mrope {rope_parameters: {mrope_section: [4, 2, 2]}}
  - &tower {hidden_size: 128, intermediate_size: 96, num_attention_heads: 4, num_hidden_layers: 3}
  - &qwen-tower {hidden_size: 128, intermediate_size: 96, num_heads: 4, depth: 3, out_hidden_size: 96}
  - &mamba {hidden_size: 64, num_heads: 8, head_dim: 16, state_size: 32, num_hidden_layers: 3, vocab_size: 200}
  - &granite-hybrid
    <<: [*local-experts, *sizes]
    layer_types: [mamba, attention, mamba]
    shared_intermediate_size: 96
    mamba_n_heads: 8
    mamba_d_head: 32
    mamba_d_state: 16
  - &nemotron {<<: *wide-heads, num_hidden_layers: 4, mamba_head_dim: 16, ssm_state_size: 32}
  - &nemotron-experts {n_routed_experts: 6, moe_intermediate_size: 64, moe_shared_expert_intermediate_size: 128}
  - &gemma4
    <<: *wide-heads
    num_hidden_layers: 4
    layer_types: [sliding_attention, full_attention, sliding_attention, full_attention]
    per_layer_config: {"1": {head_dim: 64}, "3": {head_dim: 64}}
    hidden_size_per_layer_input: 16
    vocab_size_per_layer_input: 200
  - &falcon {hidden_size: 256, ffn_hidden_size: 1024, num_attention_heads: 8, num_hidden_layers: 3, vocab_size: 200}
  - &blocks {intermediate_size: 192, num_hidden_layers: 2}
  - &fp8 {block: 32}

variants:
  # Other sizes, layers and tying.
  bert-other: {case: bert, splits: *dense, config: {<<: *encoder, max_position_embeddings: 100, type_vocab_size: 3}}
  cohere2-other: {case: cohere2, splits: *dense, config: {<<: [*sizes, *windows], head_dim: 32}}
  deepseek-v2-other: {case: deepseek-v2, splits: *sparse, config: *latent}
  deepseek-v2-lite-other: {case: deepseek-v2-lite, splits: *sparse, config: {<<: *latent, q_lora_rank: null}}
  deepseek-v3-other: {case: deepseek-v3, splits: *drafted, config: *latent}
  exaone4-other: {case: exaone4, splits: *dense, config: {<<: [*wide-heads, *windows, *tied]}}
  falcon-other: {case: falcon, splits: *dense, config: {<<: [*falcon, *untied]}}
  falcon-mqa-other: {case: falcon-mqa, splits: *dense, config: {<<: [*falcon, *untied], num_kv_heads: 8}}
  gemma-other: {case: gemma, splits: *dense, config: {<<: [*wide-heads, *untied]}}
  gemma2-other: {case: gemma2, splits: *dense, config: {<<: [*wide-heads, *windows]}}
  gemma3-other:
    case: gemma3
    splits: *dense
    config: {<<: *untied, text_config: {<<: [*wide-heads, *windows, *untied]}, vision_config: *tower}
  gemma3-text-other: {case: gemma3-text, splits: *dense, config: {<<: [*wide-heads, *windows, *untied]}}
  gemma4-text-other: {case: gemma4-text, splits: *dense, config: {<<: [*gemma4, *untied]}}
  glm4-other: {case: glm4, splits: *dense, config: {<<: [*wide-heads, *tied]}}
  glm4-moe-other: {case: glm4-moe, splits: *drafted, config: {<<: [*routed, *wide-heads], first_k_dense_replace: 1}}
  gpt-neox-other: {case: gpt-neox, splits: *dense, config: {<<: [*encoder, *tied]}}
  gpt-oss-other:
    case: gpt-oss
    splits: [vllm, vllm-tp4, vllm-pp2, vllm-tp2-ep, vllm-tp4-ep]
    refused: [vllm-tp4-ep]  # vLLM misplaces experts that do not divide evenly.
    config: {<<: [*local-experts, *wide-heads, *windows], num_key_value_heads: 4}
  gpt2-other:
    case: gpt2
    splits: *dense
    config: {<<: *untied, n_embd: 128, n_head: 4, n_inner: null, n_layer: 3, n_positions: 40, vocab_size: 200}
  granite-other: {case: granite, splits: *dense, config: {<<: [*sizes, *untied]}}
  granite4-hybrid-other:
    case: granite4-hybrid
    splits: *sparse
    config: {<<: [*granite-hybrid, *untied], position_embedding_type: rope}
  granitemoe-other: {case: granitemoe, splits: *sparse, config: {<<: [*local-experts, *sizes, *untied]}}
  lfm2-other:
    case: lfm2
    splits: *dense
    config: {<<: *sizes, block_dim: 128, conv_dim: 128, layer_types: [conv, full_attention, conv]}
  llama4-text-other:
    case: llama4-text
    splits: [vllm, vllm-tp4, vllm-pp2, vllm-tp2-ep, vllm-tp4-ep]
    config:
      <<: [*local-experts, *wide-heads, *tied]
      intermediate_size_mlp: 160
      interleave_moe_layer_step: 1
      moe_layers: [0, 1, 2]
      no_rope_layers: [1, 0, 1]
      layer_types: [chunked_attention, full_attention, chunked_attention]
  mamba2-other: {case: mamba2, splits: *dense, config: {<<: [*mamba, *tied]}}
  minimax-m2-other:
    case: minimax-m2
    splits: *sparse
    config: {<<: [*local-experts, *wide-heads], rotary_dim: 16}
  mistral3-other:
    case: mistral3
    splits: *dense
    config: {<<: *tied, text_config: {<<: [*wide-heads, *tied]}, vision_config: {<<: *tower, head_dim: 32}}
  mixtral-other: {case: mixtral, splits: *sparse, config: {<<: [*local-experts, *wide-heads, *tied]}}
  modernbert-other:
    case: modernbert
    splits: *dense
    config: {<<: *encoder, layer_types: [full_attention, sliding_attention, sliding_attention]}
  nemotron-h-other:
    case: nemotron-h
    splits: *dense
    config: {<<: [*nemotron, *tied], hybrid_override_pattern: "M-*M", n_groups: 4}
  nemotron-h-moe-other:
    case: nemotron-h-moe
    splits: *sparse
    config: {<<: [*nemotron, *nemotron-experts, *tied], hybrid_override_pattern: "ME*E", n_groups: 4}
  olmo2-other: {case: olmo2, splits: *dense, config: {<<: [*sizes, *tied], num_key_value_heads: 4}}
  olmo3-other: {case: olmo3, splits: *dense, config: {<<: [*sizes, *windows, *tied], num_key_value_heads: 4}}
  olmoe-other:
    case: olmoe
    splits: *sparse
    config: {<<: [*sizes, *tied], num_experts: 6, intermediate_size: 64, num_key_value_heads: 4}
  opt-other:
    case: opt
    splits: *dense
    config:
      {<<: *untied, hidden_size: 128, word_embed_proj_dim: 128, ffn_dim: 160, num_attention_heads: 4,
       num_hidden_layers: 3, vocab_size: 200}
  phi3-other: {case: phi3, splits: *dense, config: {<<: [*sizes, *tied]}}
  qwen2-moe-other: {case: qwen2-moe, splits: *sparse, config: {<<: [*sizes, *qwen-experts, *full, *tied]}}
  qwen2-vl-other:
    case: qwen2-vl
    splits: *dense
    config:
      <<: *tied
      text_config: {<<: [*sizes, *full, *mrope, *tied]}
      vision_config: {embed_dim: 128, hidden_size: 128, num_heads: 4, depth: 3}
  qwen2.5-vl-other:
    case: qwen2.5-vl
    splits: *dense
    config:
      <<: *tied
      text_config: {<<: [*sizes, *full, *mrope, *tied]}
      vision_config: {<<: *qwen-tower, out_hidden_size: 128}
  qwen3-next-other: {case: qwen3-next, splits: *drafted, config: {<<: [*delta-net, *qwen-experts]}}
  qwen3-vl-other:
    case: qwen3-vl
    splits: *dense
    config:
      <<: *tied
      text_config: {<<: [*wide-heads, *mrope, *tied]}
      vision_config: {<<: *qwen-tower, deepstack_visual_indexes: [1]}
  qwen3-vl-moe-other:
    case: qwen3-vl-moe
    splits: *sparse
    experts: input-major
    config:
      <<: *tied
      text_config: {<<: [*wide-heads, *mrope, *tied], num_local_experts: 6, moe_intermediate_size: 64}
      vision_config: {<<: *qwen-tower, deepstack_visual_indexes: [0, 2]}
  qwen3.5-other:
    case: qwen3.5
    splits: [vllm, vllm-tp4, vllm-pp2, vllm-mtp, vllm-mtp-tp4]
    config: {<<: *tied, text_config: {<<: [*delta-net, *half-mrope, *tied]}, vision_config: *qwen-tower}
  qwen3.5-moe-other:
    case: qwen3.5-moe
    splits: *drafted
    experts: packed
    config:
      <<: *tied
      text_config: {<<: [*delta-net, *qwen-experts, *half-mrope, *tied], mtp_num_hidden_layers: 1}
      vision_config: *qwen-tower
  smollm3-other: {case: smollm3, splits: *dense, config: {<<: [*sizes, *full, *untied], no_rope_layers: [1, 0, 1]}}
  starcoder2-other: {case: starcoder2, splits: *dense, config: {<<: [*sizes, *untied]}}
  xlm-roberta-other: {case: xlm-roberta, splits: *dense, config: {<<: *encoder, max_position_embeddings: 66}}

  # Tying, and a split, that vLLM's class does not provide for.
  cohere2-untied: {case: cohere2, splits: [vllm], refused: [vllm], config: *untied}
  gemma2-untied: {case: gemma2, splits: [vllm], config: *untied}
  lfm2-untied: {case: lfm2, splits: [vllm], refused: [vllm], config: *untied}
  deepseek-v2-tied: {case: deepseek-v2, splits: [vllm], converted: [vllm], config: *tied}
  deepseek-v3-tied: {case: deepseek-v3, splits: [vllm], converted: [vllm], config: *tied}
  glm4-moe-tied: {case: glm4-moe, splits: [vllm], converted: [vllm], config: *tied}
  gpt-oss-tied: {case: gpt-oss, splits: [vllm], converted: [vllm], config: *tied}
  minimax-m2-tied: {case: minimax-m2, splits: [vllm], converted: [vllm], config: *tied}
  qwen3-next-tied: {case: qwen3-next, splits: [vllm], converted: [vllm], config: *tied}
  olmo2-few-kv-heads: {case: olmo2, splits: [vllm-tp2, vllm-tp4], refused: [vllm-tp4], config: *sizes}
  gpt-oss-few-kv-heads: {case: gpt-oss, splits: [vllm-tp4], config: {<<: [*local-experts, *wide-heads, *windows]}}

  # Config branches that change the tensors. Where biases are refused, vLLM drops them without a word.
  cohere2-biases: {case: cohere2, splits: *halves, refused: *halves, config: {attention_bias: true}}
  deepseek-v2-no-shared: {case: deepseek-v2, splits: *halves, config: {n_shared_experts: 0}}
  deepseek-v2-biases:
    case: deepseek-v2
    splits: *halves
    refused: *halves
    config: {attention_bias: true, mlp_bias: true}
  deepseek-v3-no-shared: {case: deepseek-v3, splits: [vllm-tp2, vllm-mtp], config: {n_shared_experts: 0}}
  deepseek-v3-no-q-lora: {case: deepseek-v3, splits: [vllm-tp2, vllm-mtp], config: {q_lora_rank: null}}
  deepseek-v3-no-dense:
    case: deepseek-v3
    splits: *halves
    config: {first_k_dense_replace: 0, num_nextn_predict_layers: 0}
  deepseek-v3-two-drafts:
    case: deepseek-v3
    splits: [vllm, vllm-mtp, vllm-mtp-tp2]
    config: {num_nextn_predict_layers: 2}
  falcon-multi-head: {case: falcon-mqa, splits: *halves, config: {multi_query: false, num_key_value_heads: 6}}
  falcon-rw:
    case: falcon-mqa
    splits: *halves
    config: {multi_query: false, num_key_value_heads: 6, bias: true, alibi: true, parallel_attn: false}
  falcon-biases: {case: falcon, splits: *halves, config: {bias: true}}
  falcon-mqa-biases: {case: falcon-mqa, splits: *halves, config: {bias: true}}
  falcon-one-norm: {case: falcon, splits: *halves, config: {num_ln_in_parallel_attn: 1}}
  falcon-narrow-mlp: {case: falcon, splits: *halves, config: {ffn_hidden_size: 56}}
  gemma-biases: {case: gemma, splits: *halves, config: {attention_bias: true}}
  gemma2-biases: {case: gemma2, splits: *halves, config: {attention_bias: true}}
  gemma3-text-biases: {case: gemma3-text, splits: *halves, config: {attention_bias: true}}
  gemma3-tower-head: {case: gemma3, splits: *halves, config: {vision_config: {vision_use_head: true}}}
  gemma4-shared-kv: {case: gemma4-text, splits: *dense, config: {<<: *gemma4, num_kv_shared_layers: 2}}
  gemma4-double-wide:
    case: gemma4-text
    splits: *halves
    config: {<<: *gemma4, num_kv_shared_layers: 2, use_double_wide_mlp: true}
  gemma4-k-eq-v:
    case: gemma4-text
    splits: *dense
    config:
      <<: *gemma4
      attention_k_eq_v: true
      per_layer_config: {"1": {head_dim: 64, num_key_value_heads: 1}, "3": {head_dim: 64, num_key_value_heads: 1}}
  gemma4-experts:
    case: gemma4-text
    splits: [vllm, vllm-tp2, vllm-tp2-ep, vllm-pp2]
    config:
      {<<: *gemma4, enable_moe_block: true, num_experts: 6, top_k_experts: 2, moe_intermediate_size: 64,
       hidden_size_per_layer_input: 0}
  gemma4-no-layer-input:
    case: gemma4-text
    splits: [vllm, vllm-tp2, vllm-pp2]
    config: {hidden_size_per_layer_input: 0}
  gemma4-biases: {case: gemma4-text, splits: *halves, config: {attention_bias: true}}
  glm4-no-biases: {case: glm4, splits: *halves, config: {attention_bias: false}}
  glm4-moe-plain:
    case: glm4-moe
    splits: [vllm, vllm-tp2, vllm-mtp]
    config: {attention_bias: false, use_qk_norm: false, n_shared_experts: 2}
  glm4-moe-two-drafts: {case: glm4-moe, splits: [vllm, vllm-mtp], config: {num_nextn_predict_layers: 2}}
  gpt-neox-no-biases: {case: gpt-neox, splits: *halves, config: {attention_bias: false, use_parallel_residual: false}}
  gpt-oss-no-biases: {case: gpt-oss, splits: *halves, config: {attention_bias: false}}
  granite-biases: {case: granite, splits: *halves, config: {attention_bias: true, mlp_bias: true}}
  granitemoe-biases: {case: granitemoe, splits: *halves, refused: *halves, config: {attention_bias: true}}
  granite4-no-experts:
    case: granite4-hybrid
    splits: *dense
    config: {<<: *granite-hybrid, num_local_experts: 0, num_experts_per_tok: 0}
  granite4-no-mamba:
    case: granite4-hybrid
    splits: *halves
    config:
      {layer_types: [attention, attention], num_local_experts: 0, num_experts_per_tok: 0, position_embedding_type: rope}
  granite4-biases:
    case: granite4-hybrid
    splits: *halves
    config: {attention_bias: true, mamba_proj_bias: true, mamba_conv_bias: false, mamba_n_groups: 2}
  lfm2-conv-bias: {case: lfm2, splits: *halves, config: {conv_bias: true}}
  lfm2-auto-width:
    case: lfm2
    splits: *halves
    config:
      {block_auto_adjust_ff_dim: true, intermediate_size: 100, block_ffn_dim_multiplier: 1.3, block_multiple_of: 16}
  llama4-no-qk-norm: {case: llama4-text, splits: *halves, config: {use_qk_norm: false}}
  llama4-biases: {case: llama4-text, splits: *halves, config: {attention_bias: true}}
  mamba2-two-groups: {case: mamba2, splits: [vllm, vllm-tp2, vllm-tp4], config: {<<: *mamba, n_groups: 2}}
  mamba2-four-groups: {case: mamba2, splits: [vllm, vllm-tp2, vllm-tp4], config: {<<: *mamba, n_groups: 4}}
  mamba2-biases: {case: mamba2, splits: *two, config: {use_bias: true, use_conv_bias: false}}
  mamba2-grouped-biases: {case: mamba2, splits: *halves, config: {use_bias: true, n_groups: 2}}
  mistral3-projector-bias: {case: mistral3, splits: *halves, config: {multimodal_projector_bias: true}}
  mistral3-earlier-layer: {case: mistral3, splits: *halves, config: {vision_feature_layer: -2}}
  mistral3-two-layers:
    case: mistral3
    splits: *halves
    config: {vision_feature_layer: [-3, -2], vision_config: {num_hidden_layers: 3}}
  modernbert-biases:
    case: modernbert
    splits: *halves
    config: {attention_bias: true, mlp_bias: true, norm_bias: true}
  nemotron-h-biases: {case: nemotron-h, splits: *halves, config: {use_bias: true, mlp_bias: true, use_conv_bias: false}}
  nemotron-h-one-group: {case: nemotron-h, splits: *halves, config: {n_groups: 1}}
  nemotron-h-latent: {case: nemotron-h-moe, splits: *two-sparse, config: {moe_latent_size: 32}}
  olmo2-biases: {case: olmo2, splits: *halves, config: {attention_bias: true}}
  olmoe-biases: {case: olmoe, splits: *halves, config: {attention_bias: true, clip_qkv: 2.0}}
  opt-projected:
    case: opt
    splits: [vllm, vllm-tp2, vllm-pp2]
    config: {word_embed_proj_dim: 32, do_layer_norm_before: false}
  opt-no-biases: {case: opt, splits: *halves, config: {enable_bias: false, layer_norm_elementwise_affine: false}}
  opt-no-final-norm: {case: opt, splits: *halves, config: {_remove_final_layer_norm: true}}
  qwen2-moe-dense-layers:
    case: qwen2-moe
    splits: *two-sparse
    config:
      num_hidden_layers: 4
      layer_types: [full_attention, full_attention, full_attention, full_attention]
      decoder_sparse_step: 2
      mlp_only_layers: [3]
      qkv_bias: false
  qwen3-next-dense-layers: {case: qwen3-next, splits: [vllm, vllm-tp2], config: {mlp_only_layers: [0]}}
  qwen3-next-biases: {case: qwen3-next, splits: *halves, refused: *halves, config: {attention_bias: true}}
  qwen3-next-two-drafts: {case: qwen3-next, splits: [vllm, vllm-mtp], config: {num_nextn_predict_layers: 2}}
  qwen3-vl-biases: {case: qwen3-vl, splits: *halves, refused: *halves, config: {text_config: {attention_bias: true}}}
  qwen3-vl-moe-dense-layers:
    case: qwen3-vl-moe
    splits: *halves
    experts: input-major
    config: {text_config: {mlp_only_layers: [0]}}
  qwen3.5-two-drafts: {case: qwen3.5, splits: [vllm, vllm-mtp], config: {text_config: {mtp_num_hidden_layers: 2}}}
  qwen3.5-moe-per-expert: {case: qwen3.5-moe, splits: *two-drafted, config: {text_config: {mtp_num_hidden_layers: 1}}}
  smollm3-biases: {case: smollm3, splits: *halves, config: {attention_bias: true, mlp_bias: true}}
  starcoder2-no-biases: {case: starcoder2, splits: *halves, config: {use_bias: false}}

  # Near twins.
  qwen3.5-text:
    case: qwen3.5
    part: text_config
    splits: [vllm, vllm-tp2, vllm-pp2, vllm-mtp]
    config: {<<: [*delta-net, *half-mrope], architectures: [Qwen3_5ForCausalLM]}
  qwen3.5-moe-text:
    case: qwen3.5-moe
    part: text_config
    splits: [vllm, vllm-tp2, vllm-tp2-ep, vllm-pp2, vllm-mtp]
    experts: packed
    config:
      {<<: [*delta-net, *qwen-experts, *half-mrope], architectures: [Qwen3_5MoeForCausalLM], mtp_num_hidden_layers: 1}
  cohere:
    case: cohere2
    splits: *dense
    without: [layer_types, sliding_window, head_dim]
    config: &cohere {<<: *sizes, architectures: [CohereForCausalLM], model_type: cohere, use_qk_norm: false}
  cohere-qk-norm:
    case: cohere2
    splits: [vllm, vllm-tp2, vllm-tp4]
    converted: [vllm-tp4]
    without: [layer_types, sliding_window, head_dim]
    config: {<<: *cohere, use_qk_norm: true}
  roberta: {case: xlm-roberta, splits: *two, config: {<<: *encoder, architectures: [RobertaModel], model_type: roberta}}
  roberta-masked-lm:
    case: xlm-roberta
    splits: *two
    config: {architectures: [RobertaForMaskedLM], model_type: roberta}
  bert-masked-lm: {case: bert, splits: [vllm], refused: [vllm], config: {architectures: [BertForMaskedLM]}}
  xlm-roberta-masked-lm: {case: xlm-roberta, splits: [vllm], config: {architectures: [XLMRobertaForMaskedLM]}}
  modernbert-masked-lm: {case: modernbert, splits: [vllm], config: {architectures: [ModernBertForMaskedLM]}}
  ministral3:
    case: mistral3
    splits: [vllm, vllm-tp2, vllm-pp2]
    config:
      text_config:
        <<: *wide-heads
        model_type: ministral3
        rope_parameters:
          {rope_type: yarn, factor: 16.0, original_max_position_embeddings: 8, beta_fast: 32.0, beta_slow: 1.0,
           mscale: 1.0, mscale_all_dim: 1.0, llama_4_scaling_beta: 0.1}
      vision_config: {<<: *tower, head_dim: 32}

  # Block FP8. As in the published DeepSeek-V3, kv_a_proj_with_mqa ends in half a block.
  deepseek-v3-fp8:
    case: deepseek-v3
    splits: *two-drafted
    fp8: *fp8
    config: &latent-blocks {<<: [*blocks, *latent], first_k_dense_replace: 1}
  deepseek-v3-fp8-128:
    case: deepseek-v3
    splits: *two-drafted
    fp8: {block: 128}
    config:
      {hidden_size: 256, intermediate_size: 256, moe_intermediate_size: 256, num_attention_heads: 4,
       num_key_value_heads: 4, q_lora_rank: 128, kv_lora_rank: 128, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
       qk_head_dim: 192, head_dim: 64, v_head_dim: 128}
  deepseek-v2-lite-fp8:
    case: deepseek-v2-lite
    splits: *two
    fp8: *fp8
    config: {<<: *latent-blocks, q_lora_rank: null}
  glm4-moe-fp8:
    case: glm4-moe
    splits: *two-drafted
    fp8: &listed {block: 32, listed_in: modules_to_not_convert}
    config: {<<: [*blocks, *wide-heads], moe_intermediate_size: 64}
  minimax-m2-fp8:
    case: minimax-m2
    splits: *two-sparse
    fp8: *fp8
    config:
      <<: [*local-experts, *blocks, *wide-heads]
      rotary_dim: 16
      quantization_config: {modules_to_not_convert: [gate, e_score_correction_bias, lm_head]}
  qwen3-next-fp8:
    case: qwen3-next
    splits: *two-drafted
    fp8: {<<: *listed, keep: in_proj_ba}
    config: {<<: [*delta-net, *qwen-experts]}
  qwen3.5-fp8:
    case: qwen3.5
    splits: [vllm, vllm-tp2, vllm-mtp, vllm-mtp-tp2]
    fp8: &qwen-fp8 {<<: *listed, keep: 'visual|in_proj_[ab]\.'}
    config: {text_config: {<<: [*delta-net, *half-mrope], intermediate_size: 192}, vision_config: {out_hidden_size: 96}}
  qwen3.5-moe-fp8:
    case: qwen3.5-moe
    splits: *two-drafted
    fp8: *qwen-fp8
    config:
      text_config: {<<: [*delta-net, *qwen-experts, *half-mrope], mtp_num_hidden_layers: 1}
      vision_config: {out_hidden_size: 96}
  qwen3.5-moe-fp8-packed:
    case: qwen3.5-moe
    splits: *two-sparse
    experts: packed
    fp8: *qwen-fp8
    config: {text_config: {<<: [*delta-net, *qwen-experts, *half-mrope]}, vision_config: {out_hidden_size: 96}}
  qwen3-vl-fp8:
    case: qwen3-vl
    splits: *two
    fp8: &tower-ignored {block: 32, keep: visual, listed_in: ignored_layers}
    config: {text_config: {<<: [*blocks, *wide-heads, *mrope]}, vision_config: {out_hidden_size: 96}}
  qwen3-vl-moe-fp8:
    case: qwen3-vl-moe
    splits: *two-sparse
    experts: input-major
    fp8: *tower-ignored
    config:
      text_config: {<<: [*blocks, *wide-heads, *mrope], moe_intermediate_size: 64}
      vision_config: {out_hidden_size: 96}
  qwen2.5-vl-fp8-tower:
    case: qwen2.5-vl
    splits: *two
    fp8: *listed
    config:
      text_config: {<<: [*blocks, *sizes, *mrope]}
      vision_config: {<<: *qwen-tower, out_hidden_size: 128, intermediate_size: 64}
  mixtral-fp8: {case: mixtral, splits: *two-sparse, fp8: *listed, config: {<<: [*local-experts, *blocks, *wide-heads]}}
  gemma3-text-fp8: {case: gemma3-text, splits: *two, fp8: *fp8, config: &dense-blocks {<<: [*blocks, *wide-heads]}}
  gemma3-fp8:
    case: gemma3
    splits: *two
    fp8: &tower-kept {<<: *listed, keep: vision_tower|multi_modal_projector}
    config: {text_config: *dense-blocks}
  mistral3-fp8: {case: mistral3, splits: *two, converted: *two, fp8: *tower-kept, config: {text_config: *dense-blocks}}
  gemma2-fp8: {case: gemma2, splits: *two, fp8: *fp8, config: *dense-blocks}
  glm4-fp8: {case: glm4, splits: *two, fp8: *listed, config: *dense-blocks}
  exaone4-fp8: {case: exaone4, splits: *two, fp8: *listed, config: *dense-blocks}
  granite-fp8:
    case: granite
    splits: [vllm, vllm-tp2, vllm-tp4, vllm-pp2]
    fp8: *listed
    config: {<<: [*blocks, *sizes], intermediate_size: 128}
  lfm2-fp8: {case: lfm2, splits: *two, fp8: *listed, config: {<<: [*blocks, *sizes], block_dim: 128, conv_dim: 128}}
  nemotron-h-fp8:
    case: nemotron-h
    splits: *two
    fp8: *listed
    config: &nemotron-blocks
      {<<: *wide-heads, intermediate_size: 192, mamba_num_heads: 64, mamba_head_dim: 4, ssm_state_size: 32}
  nemotron-h-moe-fp8:
    case: nemotron-h-moe
    splits: *two-sparse
    fp8: {<<: *listed, keep: in_proj}
    config: {<<: [*nemotron-experts, *wide-heads], mamba_head_dim: 16}
  phi3-fp8: {case: phi3, splits: *two, fp8: *listed, config: {<<: [*blocks, *sizes]}}
  olmo2-fp8: {case: olmo2, splits: *two, fp8: *listed, config: {<<: [*blocks, *sizes]}}
  smollm3-fp8: {case: smollm3, splits: *two, fp8: *listed, config: {<<: [*blocks, *sizes]}}
  qwen2-moe-fp8: {case: qwen2-moe, splits: *two-sparse, fp8: *listed, config: {<<: [*blocks, *sizes, *qwen-experts]}}
  mixtral-fp8-split-blocks:  # Each rank holds half of an expert's one block.
    case: mixtral
    splits: *two-sparse
    fp8: {<<: *listed, block: 64}
    config: {<<: [*local-experts, *wide-heads], hidden_size: 128, head_dim: 64, num_hidden_layers: 2}
