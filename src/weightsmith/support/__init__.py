"""What every package may use: errors, progress, text, lazy imports. Knows nothing of tensors."""
