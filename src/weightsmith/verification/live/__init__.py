"""Records an outside golden from a `torch.nn.Module` in the caller's own process."""
