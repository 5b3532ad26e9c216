"""The two layouts that commands fall back on."""

HF = "hf"
"""As published. Any two other layouts are joined through it."""
DEFAULT_TARGET = "vllm"
SERVE_HF = "vllm serve {out}"
