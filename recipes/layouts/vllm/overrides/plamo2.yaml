format: 2
defaults:
  attention_window_size: 2048
  full_attention_idx: []
  rope_theta: 10000
  rope_local_theta: 10000
  rms_norm_eps: 1e-6
  max_position_embeddings: 10485760
  sliding_window: attention_window_size
  head_norms_take_eps: true
let:
  with_remote_code: true
  engine_versions: '"vLLM 0.26.0, the last with this model"'
  tied_head_is_skipped: true
  fold_norm_offsets: true
  local_layers: len([i for i in attention_layers if i not in full_attention_idx])
  agreed_tokens: min(sliding_window, attention_window_size + 1)
rules:
  - when: >-
      len(attention_layers) > 0 and max_position_embeddings > agreed_tokens
      and (local_layers < len(attention_layers) or sliding_window != attention_window_size + 1)
    warn: >-
      vLLM gives every attention layer a window of {sliding_window} keys, where the authors give
      {attention_window_size + 1} to local layers and no window to those in full_attention_idx,
      so its logits differ after {agreed_tokens} tokens
  - when: local_layers > 0 and rope_local_theta != rope_theta
    warn: >-
      vLLM uses the RoPE base rope_theta ({rope_theta}) in every layer, where the authors use
      rope_local_theta ({rope_local_theta}) in local ones, so its logits differ
  - when: head_norms_take_eps and rms_norm_eps != 1e-6
    warn: vLLM's q and k norms use rms_norm_eps ({rms_norm_eps}), where the authors use 1e-6
  - when: not mamba_enabled
    warn: vLLM ignores mamba_enabled, so it expects Mamba layers and will not load this model
  - {when: model_dtype == "float16", warn: vLLM refuses to run PLaMo 2 in float16}
  - when: model_dtype == "bfloat16"
    warn: vLLM rounds the float32 norm weights to bfloat16 on load, unless it is run in float32
