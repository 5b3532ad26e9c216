"""What transformers tolerates in any published checkpoint. Each family states its own names beforehand."""

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.leftovers import ANY_LEFTOVER
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE


def hf(binding: Binding) -> None:
    """Saved tables, a trainer's state, and a tied head under either name or both."""
    binding.ignore(ANY_LEFTOVER)
    if binding.tied:
        binding.tie(binding.model.with_role(EMBEDDING_ROLE).name, binding.model.with_role(HEAD_ROLE).name)


LAYOUTS = {HF: BundledLayout(hf)}
