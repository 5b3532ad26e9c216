format: 2
defaults:
  max_position_embeddings: 128000
  rms_norm_eps: 1e-5
  sliding_window: max_position_embeddings
  moe_top_k: get(config, "num_experts_per_tok", 8)
  moe_router_scaling_factor: 1
  norm_expert_weight: true
  partial_rotary_factor: 1
  swiglu_limits_shared: []
  use_rope_layers: []
  yarn_only_types: [full_attention, sliding_attention]
let:
  architecture: '"step35"'
  Q: num_attention_heads
  P: head_dim
  heads: null
  key_heads: null
  with_head_size: true
  with_partial_rope: true
  scaling_types: [default, llama3]
  experts_used: moe_top_k
  slides: '[layer_types[i] == "sliding_attention" for i in range(L)]'
  bases: "[rope_theta[i] if first(rope_theta, 0) == [] else rope_theta for i in range(L)]"
  full_bases: "[bases[i] for i in range(L) if not slides[i]]"
  local_bases: "[bases[i] for i in range(L) if slides[i]]"
  rope_base: (full_bases or local_bases)[0]
  rotated: P // 2
  divisor_count: P // 2 if true in slides else P // 4
  file_rotated: head_dim // 2
  file_slides: first(file_keys["attention.sliding_window_pattern"], file_layers)
  file_heads: '[file_keys["attention.head_count"][i] for i in range(file_layers) if not file_slides[i]]'
  file_groups: '[file_keys["attention.head_count_kv"][i] for i in range(file_layers) if not file_slides[i]]'
  file_local: "[i for i in range(file_layers) if file_slides[i]] or [0]"
config_from_file:
  model_type: '"step3p5"'
  num_attention_heads: (file_heads or file_keys["attention.head_count"])[0]
  num_attention_groups: (file_groups or file_keys["attention.head_count_kv"])[0]
  attention_other_setting.attention_type: '"sliding_attention"'
  attention_other_setting.num_attention_heads: file_keys["attention.head_count"][file_local[0]]
  attention_other_setting.num_attention_groups: file_keys["attention.head_count_kv"][file_local[0]]
  attention_other_setting.head_dim: head_dim
  layer_types: '["sliding_attention" if local else "full_attention" for local in file_slides]'
  mlp_layer_types: >-
    ["dense" if i < get(file_keys, "leading_dense_block_count", 0) else "sparse" for i in range(file_layers)]
  rope_theta: '[get(file_keys, "rope.freq_base_swa" if local else "rope.freq_base", 10000.0) for local in file_slides]'
  partial_rotary_factors: "[1.0 if local else 0.5 for local in file_slides]"
  yarn_only_types: [full_attention]
  swiglu_limits: first(get(file_keys, "swiglu_clamp_exp", null), file_layers)
  swiglu_limits_shared: first(get(file_keys, "swiglu_clamp_shexp", null), file_layers)
  use_head_wise_attn_gate: '"blk.0.attn_gate.weight" in file_shapes'
  attention_bias: '"blk.0.attn_q.bias" in file_shapes'
  moe_router_activation: '"sigmoid"'
  use_moe_router_bias: true
  need_fp32_gate: true
  num_nextn_predict_layers: file_drafts
rules:
  - {drop: ["**.*expert_bias*", "**.*expert_bias*.**"], why: the model does not use expert_bias}
  - {require: moe_router_activation == "sigmoid", why: only sigmoid scores are covered for llama.cpp}
  - {require: 'get(other, "head_dim", P) == P', why: llama.cpp has one head size for all layers}
  - {require: 'false not in first(use_rope_layers, L)', why: llama.cpp applies RoPE in every layer}
  - require: get(config, "query_pre_attn_scalar", P) == P
    why: llama.cpp has no key for query_pre_attn_scalar, and takes it as head_dim
  - require: >-
      [partial_rotary_factors[i] if i < len(partial_rotary_factors) else partial_rotary_factor for i in range(L)]
      == [1 if local else 0.5 for local in slides]
    why: llama.cpp turns whole heads in sliding layers and half heads in the others, unlike partial_rotary_factors
  - require: full_bases[1:] == full_bases[:-1] and local_bases[1:] == local_bases[:-1]
    why: llama.cpp has one RoPE base for the sliding layers and one for the others
  - require: >-
      scaling_type == "default"
      or ("full_attention" in yarn_only_types and ("sliding_attention" not in yarn_only_types or true not in slides))
    why: llama.cpp scales RoPE in the layers with full attention alone, so yarn_only_types must say so
  - when: file_keys != null and not config_is_given
    warn: the file does not keep Step-3.5's code. To load it in transformers, copy the authors' code and their auto_map
  - block: routing
  - metadata:
      attention.head_count:
        i32: "[num_sliding_attention_heads if kind == other_type else Q for kind in first(layer_types, L)]"
      attention.head_count_kv:
        i32: >-
          [get(other if kind == other_type else null, "num_attention_groups", num_attention_groups)
          for kind in first(layer_types, L)]
      rope.freq_base_swa: {f32: "(local_bases or full_bases)[0]", absent: 10000}
      attention.sliding_window: {u32: sliding_window}
      attention.sliding_window_pattern: {bool: slides}
      expert_gating_func: {u32: 2, absent: 2} # Sigmoid.
      expert_shared_feed_forward_length: {u32: share_expert_dims}
      expert_weights_scale: {f32: moe_router_scaling_factor, absent: 1.0}
      expert_weights_norm: {bool: norm_expert_weight, absent: false}
      leading_dense_block_count: {u32: "min([i for i in expert_layers] or [L])", absent: 0}
      moe_every_n_layers: {u32: 1, ignore: true}
  - let: {limits: swiglu_limits}
    metadata:
      swiglu_clamp_exp: &by_layer
        f32: "[(limits[i] or 0) if i < len(limits) else 0 for i in range(L)] if limits else null"
  - let: {limits: swiglu_limits_shared}
    metadata: {swiglu_clamp_shexp: *by_layer}
