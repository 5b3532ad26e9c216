"""Looking at checkpoints, and writing recipes."""
