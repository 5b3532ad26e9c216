format: 2
defaults: {max_position_embeddings: 4096, n_group: 8, topk_group: 4, routed_scaling_factor: 2.5}
let:
  architecture: '"deepseek2"'
  # All heads share one latent key and value.
  key_heads: 1
  key_size: kv_lora_rank + qk_rope_head_dim
  value_size: kv_lora_rank
  rotated: qk_rope_head_dim
  with_vocabulary_size: true
  scaling_types: [default, yarn]
  reads_yarn_mscale: true
  file_mscale: >-
    file_keys["rope.scaling.yarn_log_multiplier"] * 10
    if file_scaling == "yarn" and "rope.scaling.yarn_log_multiplier" in file_keys else null
config_from_file:
  model_type: '"deepseek_v3"'
  num_key_value_heads: Q
  q_lora_rank: get(file_keys, "attention.q_lora_rank", 0) or null
  qk_rope_head_dim: file_rotated
  qk_nope_head_dim: get(file_keys, "attention.key_length_mla", file_head_size) - file_rotated
  scoring_func: '"sigmoid"'
  topk_method: '"noaux_tc"'
  rope_scaling.mscale: file_mscale
  rope_scaling.mscale_all_dim: file_mscale
rules:
  - {require: n_shared_experts > 0, why: llama.cpp needs a shared expert in this model}
  - require: get(config, "rope_interleave", true)
    why: llama.cpp turns adjacent rows in this model, so rope_interleave must be true
  - require: q_lora_rank == 0 or not (L in [26, 27] or (L == 48 and vocab_size == 128256))
    why: llama.cpp takes a model of {L} layers for one without q_lora_rank
  - when: scaling_type == "yarn"
    rules:
      - require: get(scaling, "mscale", 0) == get(scaling, "mscale_all_dim", 0) != 0
        why: llama.cpp's YaRN is right for this model only if mscale and mscale_all_dim are set and equal
      - metadata: {rope.scaling.yarn_log_multiplier: {f32: '0.1 * scaling["mscale_all_dim"]'}}
  - when: rms_norm_eps != 1e-6 and not backwards
    warn: llama.cpp's norms of the latents use rms_norm_eps ({rms_norm_eps}), where transformers uses 1e-6
  - metadata:
      attention.q_lora_rank: {u32: q_lora_rank, absent: 0}
      attention.kv_lora_rank: {u32: kv_lora_rank}
      attention.key_length_mla: {u32: qk_nope_head_dim + qk_rope_head_dim}
      attention.value_length_mla: {u32: v_head_dim}
