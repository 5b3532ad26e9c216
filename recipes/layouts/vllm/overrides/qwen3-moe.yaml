format: 2
defaults: {use_sliding_window: false, layer_types: []}
let: {window: 'get(config, "sliding_window", 0) if "sliding_window" in config else 4096'}
rules:
  - when: use_sliding_window and window > 0 and "full_attention" in layer_types
    warn: >-
      vLLM gives no layer a window unless all layer_types are sliding_attention, where transformers gives every
      layer one, so its logits differ after {window} tokens
  - {when: attention_bias, warn: "vLLM 0.35.0 has no o_proj.bias in this model, so it will not load the folder"}
