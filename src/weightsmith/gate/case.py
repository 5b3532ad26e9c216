"""One conversion that the gate must pass."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.checkpoint.ranks import SINGLE, Parallelism
from weightsmith.gate.targets import Target


@dataclass(frozen=True)
class Case:
    name: str
    source: str | None
    """A path or a hub id. None only when `converted` and `golden` are both given."""
    golden: Path | None
    layout: str | None = None
    """None stands for the recipe's or the folder's own layout, else `vllm`."""
    converted: Path | None = None
    """A folder to verify as it is, in place of converting the source."""
    from_layout: str | None = None
    recipe: Path | None = None
    base: str | None = None
    config: str | None = None
    """This and `base` are paths or hub ids. Both describe the source, as `from_layout` and `revision` do."""
    revision: str | None = None
    plugin: Path | None = None
    parallelism: Parallelism = SINGLE
    dtype: str | None = None
    dequantize: bool = False
    quantize: str | None = None
    weights_only: bool = False
    ray: str | None = None
    max_kl: float | None = None
    """How far quantising may move the predictions."""
    allow: tuple[str, ...] = ()
    target: Target | None = None
    """The parameters that the engine itself held."""
    notes: tuple[str, ...] = ()
