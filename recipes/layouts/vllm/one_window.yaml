# For a model whose config gives windows by layer, by Qwen's keys, where vLLM's code has one for all layers or none.
format: 2
let:
  window: get(config, "sliding_window", 0) if "sliding_window" in config else 4096
  sliding_layers: >-
    len([kind for kind in config["layer_types"] if kind == "sliding_attention"])
    if get(config, "layer_types", null) != null else L - get(config, "max_window_layers", 28)
rules:
  - when: get(config, "use_sliding_window", false) and window > 0 and 0 < sliding_layers < L
    warn: >-
      {sliding_layers} of {L} layers have a window, and vLLM cannot give one to some layers only: it will not load
      this model, or its logits differ after {window} tokens
