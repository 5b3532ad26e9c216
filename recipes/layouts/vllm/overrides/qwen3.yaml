format: 2
let: {runs_on_transformers: false}
rules:
  - block: one_window
  - {when: attention_bias, warn: "vLLM 0.35.0 has no o_proj.bias in this model, so it will not load the folder"}
