"""From the names that an adapter uses, which are those of a model in memory, to the base's logical weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from weightsmith.reference.loader import Loader
from weightsmith.reference.settings import Settings
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

if TYPE_CHECKING:
    from weightsmith.reference.streaming.network import Network


@dataclass(frozen=True)
class ModuleWeight:
    parts: tuple[Weight, ...]
    """Its rows are theirs, one part after another."""
    expert: int | None = None
    """Which one it is. If None, and the parts have experts, those are its first axis."""
    turned: bool = False
    """Whether the module holds its matrix as [in, out]."""

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def placed(self) -> Iterator[tuple[Weight, int]]:
        """Each part, with its first row."""
        return ((part, sum(each.rows for each in self.parts[:index])) for index, part in enumerate(self.parts))


class Parameters:
    def __init__(self, loader: Loader, base: Subject) -> None:
        self.loader, self.base = loader, base

    def find(self, name: str) -> ModuleWeight | None:
        """An adapter that was trained under an older transformers has the published names."""
        if not self.base.family.streamed and name in self._published:  # This spares the import of transformers.
            return self._published[name]
        body = self._network.module.base_model_prefix if self._network else "model"
        spellings = name, f"{body}.{name}", name.removeprefix(f"{body}.")
        tables = self._in_memory, self._published
        return next((table[each] for each in spellings for table in tables if each in table), None)

    def within(self, module: str) -> list[str]:
        """A module's own parameters, in its order."""
        return [name for name in self._in_memory or self._published if name.rpartition(".")[0] == module]

    def has_turned_experts(self, module: str) -> bool:
        """Whether it holds each expert as [in, out]."""
        return bool(self._network and getattr(self._network.module.get_submodule(module), "is_transposed", False))

    @cached_property
    def ties(self) -> list[Sequence[Weight]]:
        """The weights that are one tensor in the base."""
        binding, groups = self.base.binding, dict[str, list[Weight]]()
        for stored in binding.tensors():
            for part in stored.parts if len(stored.parts) == 1 else ():
                groups.setdefault(stored.name, []).append(part)
        ends = [weight for weight in self.base.weights if binding.tied and weight.role in (EMBEDDING_ROLE, HEAD_ROLE)]
        joined = [weight for name in {binding.stored[end.name].name for end in ends} for weight in groups.pop(name, ())]
        return [group for group in (joined, *groups.values()) if len(group) > 1]

    @cached_property
    def _network(self) -> "Network | None":
        from weightsmith.reference.streaming.network import StreamedModel  # It imports transformers.

        model, checkpoint = self.base.model, self.base.checkpoint
        if not self.base.family.streamed and self.base.family.transformers:
            with suppress(CannotLoad):
                model = self.loader.streamed(checkpoint).build(Settings(checkpoint.config))
        return model.network if isinstance(model, StreamedModel) else None

    @cached_property
    def _in_memory(self) -> Mapping[str, ModuleWeight]:
        ours, sources = self.base.model.weights, self._network.sources if self._network else {}
        return {
            name: ModuleWeight(tuple(ours[part.name] for part in source.parts), source.expert, source.transposed)
            for name, source in sources.items()
            if all(part.name in ours for part in source.parts)
        }

    @cached_property
    def _published(self) -> Mapping[str, ModuleWeight]:
        held: list[tuple[str, tuple[Weight, ...]]] = [(weight.name, (weight,)) for weight in self.base.weights]
        held += [(stored.name, stored.parts) for stored in self.base.binding.tensors() if len(stored.parts) > 1]
        return {
            name.replace("{e}", str(expert)): ModuleWeight(parts, expert)
            for name, parts in held
            for expert in (range(parts[0].experts) if "{e}" in name else [None])
        }
