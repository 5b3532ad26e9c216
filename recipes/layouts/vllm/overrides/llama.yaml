# These hold for the families that extend Llama too, which set the two names for themselves.
format: 2
let: {has_no_window: true, runs_on_transformers: true}
rules:
  - when: >-
      has_no_window and "full_attention" not in get(config, "layer_types", [])
      and 0 < get(config, "sliding_window", 0) < get(config, "max_position_embeddings", 2048)
    warn: >-
      vLLM gives every layer a window of {sliding_window} keys, where transformers ignores sliding_window in this
      model, so its logits differ after {sliding_window} tokens
  - when: runs_on_transformers and get(get(config, "rope_scaling", null), "rope_type", "") == "ntk"
    warn: vLLM 0.35.0 runs this model on transformers' code, which has no RoPE of the type ntk
