"""Everything that a plugin may import. docs/adding-a-model.md describes it."""

from weightsmith.reference.attention import Attention, Heads, attend
from weightsmith.reference.binding import Binding
from weightsmith.reference.blocks import GatedMlp, Linear, RmsNorm
from weightsmith.reference.model import Model, State
from weightsmith.reference.registry import Registry
from weightsmith.reference.rope import plain_rope, scaled_rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import Weight

__all__ = [
    "Attention",
    "Binding",
    "Buffer",
    "GatedMlp",
    "Heads",
    "Linear",
    "Model",
    "Registry",
    "RmsNorm",
    "Run",
    "Settings",
    "State",
    "Weight",
    "attend",
    "plain_rope",
    "scaled_rope",
]
