"""The writers, by the name that a recipe gives under `files`."""

from weightsmith.checkpoint.writers.safetensors import IndexedWriter, RankWriter
from weightsmith.checkpoint.writers.writer import Writer

PUBLISHED_FILES = "indexed"
WRITERS: dict[str, Writer] = {PUBLISHED_FILES: IndexedWriter(), "ranks": RankWriter()}
