"""vLLM joins the projections that read one input."""

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members


def fuse(binding: Binding, name: str, members: Members, *parts: str) -> None:
    """The module `name` holds the rows of these members, one after another; and so for their biases."""
    binding.hold(f"{name}.weight", *members.all(*parts))
    if f"{parts[0]}.bias" in members:
        binding.hold(f"{name}.bias", *members.all(*(f"{part}.bias" for part in parts)))
