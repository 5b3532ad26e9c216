format: 2
let: {needed_sizes: [], assumed_tie: true, reads_head_dim: true, with_rope: false, with_remote_code: true}
rules:
  - require: L > mamba_step // 2
    why: mlx-lm needs layer {mamba_step // 2}, which it takes for the first with attention
  - when: len([i for i in attention_layers if i not in get(config, "full_attention_idx", [])]) > 0
    warn: >-
      mlx-lm has no sliding window for this model, so its logits differ past
      {get(config, "attention_window_size", 2048)} tokens
  - when: rope_theta != 10000 or get(config, "rope_local_theta", 10000) != 10000
    warn: mlx-lm takes both of this model's RoPE bases to be 10000, so its logits differ
  - when: get(config, "rope_scaling", null) != null
    warn: mlx-lm ignores this model's RoPE scaling, so its logits differ
