format: 2
rules:
  - when: get(config, "sliding_window", 4096) < get(config, "max_position_embeddings", 8192)
    warn: >-
      vLLM gives the sliding layers one key more than transformers does, so its logits differ after
      {get(config, "sliding_window", 4096)} tokens
