format: 2
let: {has_no_window: false, runs_on_transformers: false}
rules:
  - when: get(config, "llama_4_scaling", null) != null
    warn: vLLM scales the queries by llama_4_scaling, which transformers ignores in this model, so its logits differ
