"""The layouts that commands fall back on, or that a file implies."""

HF = "hf"
"""As published. Any two other layouts are joined through it."""
GGUF = "gguf"
MLX = "mlx"
SELF_DECLARED = (GGUF, MLX)
"""Their files say which layout they are in."""
DEFAULT_TARGET = "vllm"
SERVE_HF = "vllm serve {out}"
