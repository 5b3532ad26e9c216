# The PLaMo 2 configs that are refused, and those on which vLLM departs from the model's authors.
format: 1
defaults:
  attention_window_size: 2048
  full_attention_idx: []
  rope_theta: 10000
  rope_local_theta: 10000
  rms_norm_eps: 1e-6
  max_position_embeddings: 10485760
  sliding_window: attention_window_size
let:
  local_layers: len([i for i in attention_layers if i not in full_attention_idx])
rules:
  - each: {key: [n_expert, image_token_id, eval_attention_n_bit, eval_mlp_n_bit, rope_scaling]}
    require: get(config, key, null) == null
    why: PLaMo 2 with {key} is not covered
  - {require: mamba_step >= 2 or not mamba_enabled, why: mamba_step must be at least 2}
  - when: len(attention_layers) > 0 and max_position_embeddings > min(sliding_window, attention_window_size)
    warn: >-
      vLLM gives every attention layer a window of {sliding_window} keys, where the authors give
      {attention_window_size + 1} to local layers and no window to those in full_attention_idx,
      so its logits differ after {min(sliding_window, attention_window_size)} tokens
  - when: local_layers > 0 and rope_local_theta != rope_theta
    warn: >-
      vLLM uses the RoPE base rope_theta ({rope_theta}) in every layer, where the authors use
      rope_local_theta ({rope_local_theta}) in local ones, so its logits differ
  - when: not old and rms_norm_eps != 1e-6
    warn: vLLM's q and k norms use rms_norm_eps ({rms_norm_eps}), where the authors use 1e-6
  - when: not mamba_enabled
    warn: vLLM ignores mamba_enabled, so it expects Mamba layers and will not load this model
  - {when: model_dtype == "float16", warn: vLLM refuses to run PLaMo 2 in float16}
