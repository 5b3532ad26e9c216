format: 2
defaults:
  max_position_embeddings: 10485760
  attention_window_size: 2048
  full_attention_idx: []
  rope_local_theta: 10000
let:
  architecture: '"plamo2"'
  heads: null
  key_heads: null
  with_head_size: true
  with_vocabulary_size: true
  gain_ending: '""'
  scaling_types: [default]
  local_layers: len([i for i in attention_layers if i not in full_attention_idx])
  window: attention_window_size + 1 if local_layers > 0 else null
  rope_base: rope_local_theta if local_layers > 0 else rope_theta
  file_attends: '[i for i in range(file_layers) if file_keys["attention.head_count_kv"][i] > 0]'
  file_heads: file_keys["attention.head_count"]
config_from_file:
  model_type: '"plamo2"'
  num_attention_heads: max(file_heads) if first(file_heads, 0) == [] else file_heads
  num_key_value_heads: max(file_keys["attention.head_count_kv"])
  mamba_enabled: len(file_attends) < file_layers
  mamba_step: max(2, file_attends[1] - file_attends[0] if len(file_attends) > 1 else 2 * file_attends[0])
  rope_theta: get(file_keys, "rope.freq_base", 10000)
  rope_local_theta: get(file_keys, "rope.freq_base", 10000)
  attention_window_size: max_position_embeddings
  sliding_window: max_position_embeddings
rules:
  - require: local_layers in [0, len(attention_layers)] or rope_local_theta == rope_theta
    why: llama.cpp has one RoPE base for all layers, so rope_local_theta must equal rope_theta
  - require: backwards or rms_norm_eps == 1e-6
    why: llama.cpp's q and k norms use rms_norm_eps, where the authors use 1e-6
  - when: file_keys != null and not config_is_given
    warn: >-
      the file keeps neither PLaMo 2's window nor its code, so the config has no window. To load it in transformers,
      copy the authors' code and their auto_map
  - metadata:
      attention.head_count: {u32: Q, ignore: true} # b9222 refuses a count for each layer.
      attention.head_count_kv: {i32: "[G if i in attention_layers else 0 for i in range(L)]"}
      ssm.state_size: {u32: mamba_d_state}
      ssm.conv_kernel: {u32: mamba_d_conv}
      ssm.time_step_rank: {u32: mamba_num_heads}
      ssm.inner_size: {u32: mamba_num_heads * P}
      ssm.group_count: {u32: 0}
