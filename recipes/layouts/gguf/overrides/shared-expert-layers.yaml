format: 2
defaults: {num_experts_per_tok: 8, norm_topk_prob: true}
let: {with_head_size: true, with_rotated_size: true}
config_from_file: {n_routed_experts: 'get(file_keys, "expert_count", 0)', num_nextn_predict_layers: file_drafts}
rules:
  - require: E > 0 and expert_step == 1
    why: llama.cpp needs experts in every layer after the leading dense ones
  - require: get(config, "scoring_func", "sigmoid") == "sigmoid"
    why: this model scores its experts by sigmoid, which scoring_func contradicts
  - block: routing
  - metadata:
      leading_dense_block_count: {u32: first_k_dense_replace, absent: 0}
      expert_shared_count: {u32: n_shared_experts}
      expert_group_count: {u32: n_group, absent: 1}
      expert_group_used_count: {u32: topk_group, absent: 1}
      expert_gating_func: {u32: 2, absent: 2} # Sigmoid.
      expert_weights_scale: {f32: routed_scaling_factor, absent: 1.0}
      expert_weights_norm: {bool: norm_topk_prob, absent: false}
