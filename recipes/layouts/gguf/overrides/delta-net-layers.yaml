format: 2
defaults: {partial_rotary_factor: 0.25}
let:
  with_head_size: true
  with_rotated_size: true
  with_partial_rope: true
  rotated: int(P * partial_rotary_factor)
  attention_layers: '[i for i in range(L) if layer_types[i] == "full_attention"]'
  interval: attention_layers[0] + 1 if len(attention_layers) > 0 else L + 1
held: {ffn_norm: post_attention_norm}
config_from_file:
  partial_rotary_factor: file_rotated / file_head_size
  linear_value_head_dim: get(file_keys, "ssm.inner_size", 0) // linear_num_value_heads
  full_attention_interval: get(file_keys, "full_attention_interval", 4)
  layer_types: >-
    ["linear_attention" if (i + 1) % get(file_keys, "full_attention_interval", 4) else "full_attention"
    for i in range(file_layers)]
  num_nextn_predict_layers: file_drafts
rules:
  - require: attention_layers == [i for i in range(interval - 1, L, interval)]
    why: llama.cpp b9222 places attention at a fixed interval, which layer_types does not follow
  - require: linear_key_head_dim == linear_value_head_dim and linear_num_value_heads % linear_num_key_heads == 0
    why: llama.cpp's delta net needs key and value heads of one size, and as many value heads for each key head
  - metadata:
      ssm.conv_kernel: {u32: linear_conv_kernel_dim}
      ssm.state_size: {u32: linear_key_head_dim}
      ssm.group_count: {u32: linear_num_key_heads}
      ssm.time_step_rank: {u32: linear_num_value_heads}
      ssm.inner_size: {u32: linear_num_value_heads * linear_value_head_dim}
      full_attention_interval: {u32: interval, absent: 4}
      attention.recurrent_layers:
        bool: "[i not in attention_layers for i in range(L)]"
        absent: "[i not in attention_layers for i in range(L)]"
