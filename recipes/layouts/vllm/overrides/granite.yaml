format: 2
let: {runs_on_transformers: false}
rules:
  - require: attention_bias or not get(config, "bias", false)
    why: vLLM would want attention biases for the key bias, which transformers ignores
