format: 2
rules:
  - each: {key: [attention_bias, bias, mlp_bias]}
    require: not get(config, key, false)
    why: vLLM would want biases for the key {key}, which transformers ignores in this model
