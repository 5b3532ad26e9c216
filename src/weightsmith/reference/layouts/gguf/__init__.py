"""The tensors that llama.cpp reads from a GGUF file."""

from weightsmith.reference.layouts.gguf.models import LAYOUTS

__all__ = ["LAYOUTS"]
