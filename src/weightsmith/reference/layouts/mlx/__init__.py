"""The tensors that mlx-lm reads from a folder, after the `sanitize` that it runs on every load."""

from weightsmith.reference.layouts.mlx.models import LAYOUTS

__all__ = ["LAYOUTS"]
