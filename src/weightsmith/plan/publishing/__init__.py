"""From the state dict that a trainer saved to the tensors that `save_pretrained` would write."""
