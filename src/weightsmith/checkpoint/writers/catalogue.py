"""The writers, by the name that a recipe gives under `files`."""

from weightsmith.checkpoint.containers.headers import MLX_FORMAT
from weightsmith.checkpoint.writers.gguf import GgufWriter
from weightsmith.checkpoint.writers.safetensors import IndexedWriter, RankWriter
from weightsmith.checkpoint.writers.writer import Writer

PUBLISHED_FILES = "indexed"
GGUF_FILES = "gguf"
MLX_FILES = "mlx"
WRITERS: dict[str, Writer] = {
    PUBLISHED_FILES: IndexedWriter(),
    "ranks": RankWriter(),
    GGUF_FILES: GgufWriter(),
    MLX_FILES: IndexedWriter(MLX_FORMAT, always_indexed=True),
}
