"""A tokenizer's files to GGUF's keys, and back."""

from weightsmith.conversion.gguf_tokenizer.from_keys import from_metadata
from weightsmith.conversion.gguf_tokenizer.to_keys import to_metadata

__all__ = ["from_metadata", "to_metadata"]
