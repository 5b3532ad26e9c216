format: 2
rules:
  - require: false
    why: >-
      vLLM's sharded_state loader has no place for lm_head.bias, and without it the logits would differ.
      Serve the source itself, or export it with --to hf
