format: 2
defaults:
  max_position_embeddings: 131072
  rms_norm_eps: 1e-5
  partial_rotary_factor: 0.5
  n_group: 1
  topk_group: 1
  routed_scaling_factor: 1
let: {architecture: '"glm4moe"', with_partial_rope: true, rotated: int(P * partial_rotary_factor)}
held: {ffn_norm: post_attention_norm}
config_from_file:
  model_type: '"glm4_moe"'
  partial_rotary_factor: file_rotated / file_head_size
  attention_bias: '"blk.0.attn_q.bias" in file_shapes'
  use_qk_norm: '"blk.0.attn_q_norm.weight" in file_shapes'
