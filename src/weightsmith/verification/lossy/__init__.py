"""Judges tensors that were quantised with loss. Logits cannot: honest noise moves them more than most faults do."""
