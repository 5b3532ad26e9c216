"""Joins a checkpoint to its family and layout: a model that is ready to run, and what is wrong with it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.prefixes import align_names
from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding, Stored
from weightsmith.reference.model import Model, Step, Weight
from weightsmith.reference.quantized import bind_quantized
from weightsmith.reference.reader import Reader
from weightsmith.reference.registry import BUNDLED, Family, Registry
from weightsmith.reference.settings import Settings
from weightsmith.reference.storage import Storage
from weightsmith.reference.structure import Inspection, Problem
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class Loaded:
    checkpoint: Checkpoint
    layout: str
    family: Family
    binding: Binding
    reader: Reader
    problems: list[Problem]

    @property
    def model(self) -> Model:
        return self.binding.model

    @cached_property
    def steps(self) -> list[Step]:
        """Those that this layout has the weights for: the main model's, its draft's, or both."""
        found: list[Step] = []
        for draft in (False, True):
            steps = [step for step in self.model.steps if step.draft == draft]
            if all(weight.name in self.binding.stored for step in steps for weight in step.weights):
                found += steps
        return found

    @cached_property
    def weights(self) -> list[Weight]:
        """Everything whose value matters: the weights of this layout, and the scales of their inputs."""
        weights = [weight for weight in self.model.weights.values() if weight.name in self.binding.stored]
        return weights + [q.input_scale for q in self.reader.quantized.values() if q.input_scale]

    @cached_property
    def unreadable(self) -> set[str]:
        names = {weight.name for problem in self.problems if problem.unreadable for weight in problem.weights}
        return names | {name.partition(":")[0] for name in names}

    @cached_property
    def _first_steps(self) -> dict[str, int]:
        return {w.name: index for index, step in reversed(list(enumerate(self.steps))) for w in step.weights}

    def position(self, weight: Weight) -> int:
        """The index of the first step that reads a weight or its component; past the end if none does."""
        return self._first_steps.get(weight.name.partition(":")[0], len(self.steps))

    def stored(self, weight: Weight) -> Stored:
        """The tensor that holds a weight, or its codes if it is quantised."""
        quantized = self.reader.quantized.get(weight.name)
        return self.binding.stored[(quantized.codes if quantized else weight).name]

    def dtype(self, weight: Weight, expert: int = 0) -> str:
        """The type whose precision a weight's values have."""
        if weight.name in self.reader.quantized:
            return "F32"
        return self.reader.storage.ranks[0][self.stored(weight).name_of(expert)].dtype


@dataclass(frozen=True)
class Loader:
    registry: Registry
    device: torch.device
    trust_remote_code: bool = False

    def load(self, checkpoint: Checkpoint, layout: str, *, source: bool = False) -> Loaded:
        """Only a `source` may have its names aligned: a folder under judgement is taken as it is."""
        architecture = checkpoint.config.architecture
        family = self.registry.families.get(architecture)
        if layout == "hf" and (family is None or "hf" not in family.layouts):
            from weightsmith.reference.unbundled import load_unbundled

            return load_unbundled(checkpoint, self.trust_remote_code)
        if family is None or layout not in family.layouts:
            known = f" (it has {', '.join(family.layouts)})" if family else ""
            raise InputError(
                f"{checkpoint.location}: cannot judge it, as the reference has no binding for the layout {layout!r} "
                f"of {architecture}{known}. Supply one with --plugin FILE; see docs/adding-a-model.md."
            )
        binding = bind(checkpoint, family, layout)
        if source:
            aligned = align_names(checkpoint, [stored.name_of(0) for stored in binding.tensors()])
            if aligned is not checkpoint:
                checkpoint, binding = aligned, bind(aligned, family, layout)
        if len(checkpoint.ranks) > 1 and not binding.engine:
            raise InputError(
                f"{checkpoint.location}: has {len(checkpoint.ranks)} ranks, but the layout {layout} is not split "
                "over ranks. Name the right one with --layout."
            )
        scheme = read_quantization(checkpoint.config)
        quantized = bind_quantized(binding, scheme) if scheme else {}
        inspection = Inspection(binding, quantized, checkpoint.ranks)
        problems = inspection.problems
        if not scheme and problems and sum(t.dtype == "F8_E4M3" for t in checkpoint.tensors.values()) > 1:
            lost = "has no quantization_config, but the folder holds quantised tensors"
            problems = [Problem(CONFIG_NAME, "stale_config", lost), *problems]
        reader = Reader(Storage(inspection.ranks, self.device), binding.stored, quantized)
        loaded = Loaded(checkpoint, layout, family, binding, reader, problems)
        if not loaded.steps:
            raise InputError(f"{family.origin}: the layout {layout} leaves out weights that every step needs.")
        return self._unquantized(loaded) if scheme and not quantized else loaded

    def _unquantized(self, loaded: Loaded) -> Loaded:
        """For a folder whose config announces a quantisation that none of its tensors has."""
        config = loaded.checkpoint.config
        config = replace(config, values={**config.values, "quantization_config": None})
        plain = self.load(replace(loaded.checkpoint, optional_config=config), loaded.layout)
        if loaded.steps[0].draft and len(loaded.problems) <= len(plain.problems):
            return loaded  # A draft shares the config of its main model, which may well be quantised.
        stale = "has a quantization_config, but no tensor is quantised: it describes the input"
        return replace(plain, problems=[Problem(CONFIG_NAME, "stale_config", stale), *plain.problems])


def bind(checkpoint: Checkpoint, family: Family, layout: str) -> Binding:
    config = Settings(checkpoint.config)
    with blaming_plugins(family):
        binding = Binding(family.build(config), config, checkpoint.tensors, len(checkpoint.ranks))
        family.layouts[layout](binding)
    return binding


@contextmanager
def blaming_plugins(family: Family) -> Iterator[None]:
    """A mistake in a user's code is bad input, and is reported with its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if family.origin == BUNDLED:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.rpartition("/")[2] in family.origin.split()]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(f"{family.origin}: failed{where}: {type(error).__name__}: {error}") from error


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"unknown device {name!r}: use auto, cpu or cuda.")
    gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not gpu:
        raise InputError("--device cuda: torch finds no usable GPU on this machine. Use --device cpu.")
    return torch.device("cuda" if gpu else "cpu")


@contextmanager
def exact_float32() -> Iterator[None]:
    """No TF32 or bfloat16 products and no gradients, whatever the calling program has chosen."""
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before, default = [backend.fp32_precision for backend in backends], torch.get_default_dtype()
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        torch.set_default_dtype(torch.float32)
        with torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(default)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
