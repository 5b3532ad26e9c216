"""What a golden holds, and how each part is computed and compared."""
