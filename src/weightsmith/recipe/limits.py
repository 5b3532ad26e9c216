"""Bounds on what a recipe may ask for, each far above real use. docs/formats.md lists them."""

MAX_FILE_BYTES = 4 << 20
MAX_YAML_VALUES = 200_000
"""With aliases expanded."""
MAX_YAML_DEPTH = 64
MAX_INCLUDE_DEPTH = 16
MAX_RULES = 50_000
"""With includes expanded."""
MAX_EXPRESSION_LENGTH = 2_000
MAX_EXPRESSION_STEPS = 400_000
"""For a whole plan; an expression is not charged again for the same inputs."""
MAX_INTEGER = 1 << 63
MAX_RANGE = 32_768
MAX_TENSORS = 1_000_000
MAX_AXES = 16
MAX_GROWTH_BYTES = 1 << 30
MAX_GROWTH_FACTOR = 16
"""The output may be this many times the input, plus MAX_GROWTH_BYTES."""
