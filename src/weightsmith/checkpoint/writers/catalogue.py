"""The writers, by the name that a recipe gives under `files`."""

from weightsmith.checkpoint.writers.gguf import GgufWriter
from weightsmith.checkpoint.writers.safetensors import IndexedWriter, RankWriter
from weightsmith.checkpoint.writers.writer import Writer

PUBLISHED_FILES = "indexed"
GGUF_FILES = "gguf"
WRITERS: dict[str, Writer] = {PUBLISHED_FILES: IndexedWriter(), "ranks": RankWriter(), GGUF_FILES: GgufWriter()}
