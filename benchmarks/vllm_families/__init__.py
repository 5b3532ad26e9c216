"""Forward passes by real vLLM on converted folders."""
