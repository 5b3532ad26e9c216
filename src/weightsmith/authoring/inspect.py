"""`inspect`: what a checkpoint holds. From headers, unless statistics or digests are asked for."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from weightsmith.authoring.keys import brief, summarised
from weightsmith.authoring.provenance import DigestCheck, Origin, check_digests, find_origin
from weightsmith.authoring.quantization import QuantizedWeights, describe_quantization
from weightsmith.authoring.tree import TensorGroup, Tree
from weightsmith.checkpoint.adapters.joining import adapter_sign
from weightsmith.checkpoint.adapters.settings import read_settings
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import GGUF, SELF_DECLARED
from weightsmith.checkpoint.metadata import Metadata
from weightsmith.checkpoint.opening import open_stored, unrivalled
from weightsmith.checkpoint.training import Training
from weightsmith.conversion.gguf_source import reading_recipe, stated_architecture
from weightsmith.plan.survey import likeliest_layout, names_by_layout
from weightsmith.recipe.library import recipes_of, require_family
from weightsmith.recipe.loading import Recipe
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import fold
from weightsmith.support.text import as_lines, size_text

Evidence = Literal["manifest", "format", "names"]
_EVIDENCE = {"manifest": "from its manifest", "format": "by its format", "names": "judging by its names", None: ""}


@dataclass(frozen=True)
class Applicable:
    """A bundled recipe that applies, and the layout that it leads to."""

    name: str
    to: str


@dataclass(frozen=True)
class TrainerKind:
    """Which kind of trainer's checkpoint it is."""

    kind: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Inspection:
    source: str
    revision: str | None
    architecture: str | None
    layout: str | None
    layout_evidence: Evidence | None
    recipes: list[Applicable]
    ranks: int
    stages: int = 1
    tensors: int
    """Different names, over all ranks."""
    elements: int
    nbytes: int
    groups: list[TensorGroup]
    origin: Origin | None
    digests: DigestCheck | None
    notes: list[str]
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A GGUF file's keys, each with its `type`, and its `value` or the `length` of a long array."""
    quantization: QuantizedWeights | None = None
    training: TrainerKind | None = None
    _entries: Metadata = field(default_factory=dict, repr=False, compare=False)
    _tree: Tree = field(repr=False, compare=False)

    @property
    def exit_code(self) -> int:
        return 1 if self.digests and self.digests.mismatches else 0

    def to_json(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return msgspec.json.decode(msgspec.json.encode(public), type=dict)

    def render(self) -> str:
        lines = self._origin_lines(self.origin) if self.origin else self._overview()
        if self.digests:
            lines += ["", *(text for text, _ in fold(self.digests.mismatches))]
            wrong = len(self.digests.mismatches)
            lines.append(f"digests: {wrong} do not match" if wrong else f"digests: all {self.digests.checked} match")
        return as_lines(lines)

    def _origin_lines(self, origin: Origin) -> list[str]:
        steps = [f"  {step}" for step in origin.steps]
        return [origin.tensor, *steps, f"written by {origin.rule}", f"from {origin.source}"]

    def _overview(self) -> list[str]:
        evidence = _EVIDENCE[self.layout_evidence]
        ranks = f" on each of {self.ranks} ranks" if self.ranks > 1 else ""
        if self.stages > 1:
            ranks = f" on {self.ranks} ranks in {self.stages} stages"
        routes = ", ".join(f"{route.name} (--to {route.to})" for route in self.recipes)
        return [
            self.source + (f" at {self.revision}" if self.revision else ""),
            *([f"kind          {self.training.kind}: {self.training.description}"] if self.training else ()),
            f"architecture  {self.architecture or 'not stated in a config'}",
            f"layout        {f'{self.layout}, {evidence}' if self.layout else 'not known'}",
            f"recipes       {routes or 'none bundled; `weightsmith recipe draft` starts one'}",
            f"tensors       {self.tensors:,}{ranks}; {self.elements:,} values, {size_text(self.nbytes)}",
            *([f"types         {self._types()}"] if self._entries else []),
            *(self.quantization.lines() if self.quantization else ()),
            *(f"note          {note}" for note in self.notes),
            "",
            *self._key_lines(),
            *self._tree.lines(),
        ]

    def _types(self) -> str:
        sizes: Counter[str] = Counter()
        for group in self.groups:
            sizes[group.dtype] += group.nbytes
        return ", ".join(f"{dtype} {size_text(nbytes)}" for dtype, nbytes in sizes.most_common())

    def _key_lines(self) -> list[str]:
        width = min(max(map(len, self._entries), default=0), 60)
        lines = [f"{key:{width}}  {entry.type:8}  {brief(entry)}" for key, entry in self._entries.items()]
        return [*lines, ""] if lines else []


@reporting_os_errors()
def inspect(
    source: str | Path,
    *,
    config: str | Path | None = None,
    revision: str | None = None,
    stats: bool = False,
    digests: bool = False,
    origin: str | None = None,
) -> Inspection:
    """`stats` reads the values; `digests` rechecks the manifest; `origin` names a tensor to trace."""
    checkpoint = open_stored(source, config, revision, headers_only=not (stats or digests))
    checkpoint = _as_adapter(checkpoint) if adapter_sign(checkpoint) else unrivalled(checkpoint)
    training = checkpoint.training
    traced = None if origin is None else find_origin(checkpoint, origin)
    checked = check_digests(checkpoint) if digests else None
    quantization, plainly_named = describe_quantization(checkpoint)
    architecture, recipes, layout, refusals = (_as_file if checkpoint.own_layout == GGUF else _as_folder)(plainly_named)
    tree = Tree(list(checkpoint.ranks.values()), stats)
    return Inspection(
        source=checkpoint.location,
        revision=checkpoint.revision,
        architecture=architecture,
        layout=layout,
        layout_evidence=_evidence(checkpoint, layout),
        recipes=[
            Applicable(Path(recipe.name).stem, recipe.ends[layout != recipe.spec.target])
            for recipe in recipes
            if layout in (None, *recipe.ends)
        ],
        ranks=len(checkpoint.ranks),
        stages=checkpoint.parallelism.pp,
        tensors=len(checkpoint.tensors),
        elements=sum(math.prod(tensor.shape) for table in checkpoint.ranks.values() for tensor in table.values()),
        nbytes=sum(group.nbytes for group in tree.groups),
        groups=tree.groups,
        origin=traced,
        digests=checked,
        notes=[*checkpoint.notes, *checkpoint.warnings, *filter(None, [checkpoint.refusal]), *refusals],
        metadata={key: summarised(entry) for key, entry in checkpoint.metadata.items()},
        quantization=quantization,
        training=TrainerKind(training.kind, training.description) if training else None,
        _entries=checkpoint.metadata,
        _tree=tree,
    )


def _as_adapter(stored: Checkpoint) -> Checkpoint:
    """Its own tensors. The base is not opened, as it may be absent or far away."""
    text, notes = "PEFT adapter", []
    try:
        file = read_settings(stored)
        text += f" of rank {file.settings.r}, alpha {file.settings.lora_alpha:g}"
        text += f", for {base}" if (base := file.text("base_model_name_or_path")) else ""
    except InputError as error:
        notes.append(f"It cannot be merged: {error}")
    text += f", in {stored.training.description}" if stored.training else ""
    return replace(stored, training=Training("lora", text), notes=(*stored.notes, *notes))


_Identified = tuple[str | None, list[Recipe], str | None, list[str]]
"""The architecture, the recipes for it, the layout, and why some recipes cannot take the checkpoint."""


def _as_folder(checkpoint: Checkpoint) -> _Identified:
    architecture, recipes = None, []
    with suppress(InputError):  # a checkpoint needs neither a config nor a recipe to be looked at
        architecture = checkpoint.config.architecture
        recipes = list(recipes_of(require_family(checkpoint.config), self_declared=True))
    if stated := checkpoint.manifest.layout if checkpoint.manifest else checkpoint.own_layout:
        return architecture, recipes, stated, []
    names, refusals = names_by_layout(checkpoint, [each for each in recipes if each.layout not in SELF_DECLARED])
    return architecture, recipes, likeliest_layout(checkpoint, names), refusals


def _as_file(checkpoint: Checkpoint) -> _Identified:
    architecture, recipes = None, []
    with suppress(InputError):
        architecture = stated_architecture(checkpoint)
        recipes = [reading_recipe(checkpoint)]
    return architecture, recipes, checkpoint.own_layout, []


def _evidence(checkpoint: Checkpoint, layout: str | None) -> Evidence | None:
    return "manifest" if checkpoint.manifest else "format" if checkpoint.own_layout else "names" if layout else None
