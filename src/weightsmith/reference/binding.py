"""A binding says which stored tensor, and which of its rows, holds each logical weight in one layout."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.ranks import ONLY_RANK, Parallelism, Rank
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.reference.assembly import Assembly, join_rows
from weightsmith.reference.model import Model
from weightsmith.reference.settings import Settings, UnusableSetting
from weightsmith.reference.stored import Buffer, Stored
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import summary
from weightsmith.support.text import size_text

_FEW = 20_000
_MOST_UNBACKED = 256
"""A draft's folder may hold a sixtieth of the model that its config describes."""


class Binding:
    """Starts with each weight stored under its own name; a layout function states what differs.

    Names given to its methods match the end of a weight's name, by whole dotted segments, in every layer.
    """

    def __init__(self, model: Model, config: Settings, headers: Mapping[str, StoredTensor], ranks: int) -> None:
        self.model, self.config, self.headers = model, config, headers
        self.tables: Mapping[Rank, Table] = {ONLY_RANK: headers}
        self.rank_files = False
        self.parallelism = Parallelism(tp=ranks)
        self.trainer_settings: Mapping[str, bool | int] = {}
        self.refusal = ""
        """Why the trainer's own layout cannot be bound, by its other settings."""
        self.experts_stated = True
        """If not, a layout may tell from the shapes how the experts are placed, and change `parallelism`."""
        self.stored = {name: Stored(name, (weight,)) for name, weight in model.weights.items()}
        """By the name of the logical weight."""
        self.buffers: list[Buffer] = []
        self.copies: dict[str, str] = {}
        """Stored tensors that must equal another one."""
        self.assemblies: dict[str, Assembly] = {}
        """Stored tensors that are put together from the folder's, by name."""
        self.tolerated: set[str] = set()
        self.constants: dict[str, str] = {}
        """Tensors that the model reads and that are no weights, such as limits and tables, with their `hf` names."""
        self.is_disposable: Callable[[str], bool] = lambda name: False
        """Whether a source's tensor is one that the loader has no use for, and drops when it saves."""
        self.ignored: list[re.Pattern[str]] = []
        self.warnings: list[str] = []
        self.unmatched: list[str] = []
        """The names given to `store`, `split` and `adjust` that fitted no weight."""
        self.sharded = False
        """Whether tensor-parallel ranks may hold pieces, cut as each weight's `split` says."""
        self.pipelined = False
        """Whether each tensor has been given its `stages`."""
        self.scale_for_each_part = False
        """Whether a fused quantised tensor holds one per-tensor scale for each part and expert, none shared."""
        self.omits_on_purpose = False
        """Whether the weights left out are no loss, as another folder holds them."""
        self.text_only = False
        """Whether it can be run on tokens alone, whatever else the model takes."""
        self.needs_rank_files = False
        """Whether its loader finds only files that are named for a rank."""
        self.loaded_files = ""
        """If its loader reads every file of a pattern, whatever an index says."""
        self.unsaved_settings: tuple[str, ...] = ()
        """Sections of the config that its loader has no use for, and that its own converter leaves out."""
        self.may_be_cast = False
        """Whether its own converter casts weights and leaves no record of it."""
        self.computed: set[str] = set()
        """The weights that such a converter does arithmetic on, and then rounds."""
        self.as_source = False
        """Whether other folders will be held to this one."""
        self.compared_as_stored: set[str] = set()
        """Weights and tensors that a copy in the same layout has no need to bind, as unread ones are compared too."""
        self.lacking: set[str] = set()
        """Weights that are left out of a model which still runs. The outputs that need them are not compared."""

    @staticmethod
    def of(model: Model, config: Settings, checkpoint: Checkpoint, stated: Parallelism | None) -> "Binding":
        _require_backed(model, checkpoint)
        binding = Binding(model, config, checkpoint.tensors, 1)
        binding.tables, binding.rank_files = checkpoint.ranks, checkpoint.rank_files
        binding.parallelism, binding.experts_stated = stated or checkpoint.parallelism, stated is not None
        binding.trainer_settings, binding.refusal = checkpoint.trainer_settings, checkpoint.refusal
        return binding

    @property
    def ranks(self) -> int:
        return self.parallelism.tp

    @property
    def tied(self) -> bool:
        return bool(self.config.used.get("tie_word_embeddings")) if self.model.tied is None else self.model.tied

    @property
    def engine(self) -> bool:
        """Plugins may set this in place of the three flags that it stands for."""
        return self.sharded

    @engine.setter
    def engine(self, value: bool) -> None:
        self.sharded = self.scale_for_each_part = self.omits_on_purpose = value

    def prefixes(self, ending: str) -> list[str]:
        """What precedes `ending` in the names of the weights that end with it."""
        return [name.removesuffix(ending) for name in self.stored if f".{name}".endswith(f".{ending}")]

    def put(self, stored: Stored) -> None:
        self.stored.update({part.name: stored for part in stored.parts})

    def hold(self, name: str, *parts: Weight, **options: Any) -> Stored:
        """The tensor with this whole name holds these very weights. Options are Stored's."""
        stored = Stored(name, parts, **options)
        self.put(stored)
        return stored

    def store(self, name: str, *parts: str, **options: Any) -> None:
        """Wherever all `parts` share a prefix, they are stored as prefix + `name`. Options are Stored's."""
        for prefix in self._matching(*parts):
            weights = tuple(self.model.weights[prefix + part] for part in parts)
            self.put(Stored(prefix + name, weights, **options))

    def split(self, weight: str, *names: str) -> None:
        """The weight's rows lie in several tensors, one after another."""
        for prefix in self._matching(weight):
            stored = self.stored[prefix + weight]
            if not stored.name.endswith(weight) or len(stored.parts) > 1:
                raise ValueError(f"{weight} cannot be split, as it is already stored in {stored.name}")
            sources = [stored.name.removesuffix(weight) + name for name in names]
            self.put(replace(stored, name=sources[0]))
            self.assemblies[sources[0]] = Assembly(sources, join_rows)

    def adjust(self, ending: str, **options: Any) -> None:
        """Change options of whichever tensors hold these weights."""
        for prefix in self._matching(ending):
            self.put(replace(self.stored[prefix + ending], **options))

    def move(self, old: str, new: str) -> None:
        """Replace the prefix `old` of stored names."""

        def moved(name: str) -> str:
            return new + name.removeprefix(old) if name.startswith(old) else name

        for stored in list(self.tensors()):
            if stored.name.startswith(old):
                self.put(replace(stored, name=moved(stored.name)))
        self.assemblies = {
            moved(name): replace(each, sources=list(map(moved, each.sources))) for name, each in self.assemblies.items()
        }

    def rename(self, names: Mapping[str, str]) -> None:
        """Apply these regular expressions and replacements, in turn, to every stored name."""

        def renamed(name: str) -> str:
            for old, new in names.items():
                name = re.sub(old, new, name, count=1)
            return name

        for stored in list(self.tensors()) if names else ():
            self.put(replace(stored, name=renamed(stored.name)))
        self.buffers = [replace(buffer, name=renamed(buffer.name)) for buffer in self.buffers]

    def do_without(self, names: Iterable[str]) -> None:
        self.lacking.update(absent := list(names))
        self.leave_out(absent)

    def leave_out(self, names: Iterable[str]) -> None:
        """These weights are not in this layout; steps that need them are not run."""
        for name in list(names):
            del self.stored[name]

    def ignore(self, pattern: str) -> None:
        """Tolerate stored tensors whose whole name matches this regular expression."""
        self.ignored.append(re.compile(pattern))

    def tie(self, weight: str, twin: str) -> None:
        """Two weights that are one tensor, which may be stored under either name, or equal under both."""
        if unknown := [name for name in (weight, twin) if name not in self.stored]:
            raise ValueError(f"tie takes whole names, and no weight is called {unknown[0]}. {self.described()}")
        kept, other = self.stored[weight], self.stored[twin]
        if other.name in self.headers and kept.name in self.headers:
            self.copies[other.name] = kept.name
        elif other.name in self.headers:
            kept = other
        for name in (weight, twin):
            self.put(replace(kept, parts=(self.model.weights[name],)))

    def tensors(self) -> Iterator[Stored]:
        return iter(dict.fromkeys(self.stored.values()))

    def described(self) -> str:
        shapes = (f"{name} {list(weight.shape)}" for name, weight in self.model.weights.items())
        return f"The model's weights are {summary(shapes, 60)}."

    def _matching(self, *endings: str) -> list[str]:
        """The prefixes under which all of these are weights."""
        found = [at for at in self.prefixes(endings[0]) if all(at + each in self.stored for each in endings)]
        if not found:
            self.unmatched.append(" with ".join(endings))
        return found


Layout = Callable[[Binding], None]


def _require_backed(model: Model, checkpoint: Checkpoint) -> None:
    """Naming each tensor that is missing would take time and memory that the config alone decides."""
    weights = model.weights.values()
    stored = sum(tensor.nbytes for table in checkpoint.ranks.values() for tensor in table.values())
    count, elements = sum(w.copies for w in weights), sum(w.copies * w.rows * w.columns for w in weights)
    longest = max((size for weight in weights for size in weight.shape), default=0)
    if (count > _FEW and elements > _MOST_UNBACKED * stored) or longest > max(stored, 1 << 20):
        raise UnusableSetting(
            f"{checkpoint.config.path}: describes {count:,} weights of {elements:,} numbers in all, and the folder "
            f"holds {size_text(stored)}. Check that this config belongs to these weights."
        )
