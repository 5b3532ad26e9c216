"""What a golden holds, how it is computed, and its file."""
