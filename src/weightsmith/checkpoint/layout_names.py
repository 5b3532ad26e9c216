"""The layouts that commands fall back on, or that a file implies."""

HF = "hf"
"""As published. Any two other layouts are joined through it."""
GGUF = "gguf"
MLX = "mlx"
MEGATRON = "megatron"
CONSOLIDATED = "consolidated"
TITAN_0_2, TITAN_0_3, TITAN_0_4 = "torchtitan", "torchtitan-0.3", "torchtitan-0.4"
SELF_DECLARED = (GGUF, MLX, MEGATRON, CONSOLIDATED)
"""Their files say which layout they are in."""
OTHER_NAMES = {
    **dict.fromkeys(("transformers", "safetensors", "huggingface"), HF),
    **dict.fromkeys(("llama.cpp", "ggml"), GGUF),
    "meta": CONSOLIDATED,
    "torch_dist": MEGATRON,
}
"""What users try for a layout. These only serve to suggest the right name."""
DEFAULT_TARGET = "vllm"
SERVE_HF = "vllm serve {out}"
