format: 2
let: {with_remote_code: true, runs_on_transformers: false}
rules:
  - when: Q * P != H
    warn: vLLM 0.26.0 ignores MiMo's head_dim and cannot load this model; 0.35.0 reads it
  - block: one_window
