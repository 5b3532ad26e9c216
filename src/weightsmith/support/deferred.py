"""numpy, imported on first use: that takes as long as copying 300 MB, and most conversions only move bytes."""

from typing import TYPE_CHECKING, Any

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _Numpy:
        """importlib's LazyLoader is not thread-safe before Python 3.12."""

        def __getattr__(self, name: str) -> Any:
            import numpy

            return vars(self).setdefault(name, getattr(numpy, name))

    np = _Numpy()
