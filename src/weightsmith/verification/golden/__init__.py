"""Golden files: our compact ones, and any engine's `input_ids` with `logits` or `logprobs`."""
