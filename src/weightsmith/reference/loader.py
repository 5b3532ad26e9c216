"""Makes a Subject of a checkpoint."""

from dataclasses import dataclass, replace

import torch

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.prefixes import align_names, unwrap
from weightsmith.checkpoint.quantization import SCHEME_KEY, read_quantization
from weightsmith.checkpoint.quantization_signs import (
    announces_codes,
    as_plain,
    holds_codes,
    refuse_other_dialects,
    stray_scheme,
)
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.cache import bind_cache_scales
from weightsmith.reference.codecs.catalogue import bind_quantized
from weightsmith.reference.codecs.packed.claims import with_packing_problems
from weightsmith.reference.codecs.packed.experts import bind_split_stacks
from weightsmith.reference.codecs.packed.unpacking import Unpacked, readable
from weightsmith.reference.codecs.regridding import coarsen
from weightsmith.reference.family import Family, blaming_plugins
from weightsmith.reference.layouts._quantized_loaders import scheme_problems
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.placement import gather
from weightsmith.reference.reader import Reader
from weightsmith.reference.registry import Registry
from weightsmith.reference.settings import Settings
from weightsmith.reference.storage import Storage
from weightsmith.reference.structure import inspect_structure
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError

_LOST = "has no quantization_config, but the folder holds quantised tensors"


@dataclass(frozen=True)
class Loader:
    registry: Registry
    device: torch.device
    trust_remote_code: bool = False
    as_format_1: bool = False
    """Whether transformers' models get the weights and blocks that a golden of format 1 has for them."""
    as_source: bool = False
    weights_only: bool = False

    def load(self, checkpoint: Checkpoint, layout: str, split: Parallelism | None) -> Subject:
        """`split` is None where nothing states how the experts are placed."""
        checkpoint = readable(checkpoint)
        return self._open(checkpoint, self._family(checkpoint, layout), layout, split)

    def _open(self, checkpoint: Checkpoint, family: Family, layout: str, split: Parallelism | None) -> Subject:
        if isinstance(checkpoint, Unpacked):
            return self._load(checkpoint, family, layout, split)
        refuse_other_dialects(checkpoint)
        if announces_codes(checkpoint.config) and not holds_codes(checkpoint.tensors):
            return self._unquantized(checkpoint, family, layout, split)
        subject = self._load(checkpoint, family, layout, split)
        if stray := stray_scheme(checkpoint):
            stale = f"does not agree with the folder: {stray}, but no tensor is quantised. Remove that"
            return _with(subject, Problem(CONFIG_NAME, Mistake.STALE_CONFIG, stale, key=stray.key))
        return subject

    def _load(self, checkpoint: Checkpoint, family: Family, layout: str, split: Parallelism | None) -> Subject:
        if not family.streamed:  # transformers reads the config for itself.
            checkpoint.config.values.require_sound()
        binding = bind(checkpoint, family, layout, split, self.as_source)
        _check_split(checkpoint, layout, binding)
        packed = checkpoint if isinstance(checkpoint, Unpacked) else None
        scheme = None if packed else read_quantization(checkpoint.config)
        if packed:
            binding.tolerated.update(packed.spare)
            bind_split_stacks(binding)
        quantized = bind_quantized(binding, scheme) if scheme else {}
        homeless = bind_cache_scales(binding) if scheme and scheme.cache_scales else []
        gathered = gather(checkpoint, binding, quantized)
        coarsen(binding, quantized, gathered)
        ranks, problems = inspect_structure(binding, quantized, gathered)
        if packed:
            problems = with_packing_problems(packed, binding, problems)
        elif not scheme and problems and sum(map(_is_codes, checkpoint.tensors.values())) > 1:
            problems = [Problem(CONFIG_NAME, Mistake.STALE_CONFIG, _LOST, key=SCHEME_KEY), *problems]
        reader = Reader(Storage(ranks, self.device), binding.stored, quantized)
        subject = Subject(
            checkpoint, layout, family, binding, reader, problems, family.programs(binding), self.weights_only
        )
        if not subject.programs:
            raise InputError(f"{family.origin}: the layout {layout} leaves out weights that every step needs.")
        return _with(subject, *scheme_problems(subject, scheme), *homeless) if scheme else subject

    def load_source(self, checkpoint: Checkpoint, layout: str) -> Subject:
        """Only a source may have its names put right: a folder under judgement is taken as it is."""
        split = checkpoint.stated_parallelism(None, False, 0)
        checkpoint = readable(checkpoint)
        family = self._family(checkpoint, layout)
        if family.streamed:
            checkpoint = unwrap(checkpoint)
        else:
            names = [stored.name_of(0) for stored in bind(checkpoint, family, layout, split).tensors()]
            checkpoint = align_names(checkpoint, names)
        return replace(self, as_source=True)._open(checkpoint, family, layout, split)

    def by_transformers(self, checkpoint: Checkpoint) -> Subject:
        """An `hf` checkpoint as transformers runs it, whatever equations we have for it."""
        return self._open(checkpoint, self.streamed(checkpoint), HF, None)

    def streamed(self, checkpoint: Checkpoint) -> Family:
        from weightsmith.reference.streaming.family import streamed_family  # It imports transformers.

        architecture = checkpoint.config.architecture
        layouts, binder = self.registry.streamed_layouts(architecture), self.registry.binders.get(architecture)
        anatomy = None if self.as_format_1 else self.registry.anatomies.get(architecture)
        family = streamed_family(checkpoint, layouts, anatomy, self.trust_remote_code, self.as_format_1)
        return replace(family, origin=f"{family.origin} with {binder}") if binder else family

    def under(self, subject: Subject, config: Config) -> Subject:
        """The same tensors, read with another config. Whether its own quantization_config fits them still counts."""
        checkpoint = replace(subject.checkpoint, optional_config=config)
        other = self.load(checkpoint, subject.layout, subject.binding.parallelism)
        # One that was lost is among the differences between the two configs.
        own = [p for p in subject.problems if p.mistake is Mistake.STALE_CONFIG and p.explanation != _LOST]
        rest = [problem for problem in other.problems if problem.mistake is not Mistake.STALE_CONFIG]
        return replace(other, problems=[*own, *rest])

    def _family(self, checkpoint: Checkpoint, layout: str) -> Family:
        architecture = checkpoint.config.architecture
        family = self.registry.families.get(architecture)
        if family and layout in family.layouts:
            return family
        others = [HF, *self.registry.streamed_layouts(architecture)]
        if layout in others:
            return self.streamed(checkpoint)
        known = f" (it has {', '.join(family.layouts if family else others)})"
        raise InputError(
            f"{checkpoint.location}: cannot judge it, as the reference has no binding for the layout {layout!r} "
            f"of {architecture}{known}. Supply one with --plugin FILE; see docs/adding-a-model.md."
        )

    def _unquantized(self, checkpoint: Checkpoint, family: Family, layout: str, split: Parallelism | None) -> Subject:
        """For a folder whose config announces a quantisation, of any scheme, that none of its tensors has."""
        plain = self._load(replace(checkpoint, optional_config=as_plain(checkpoint.config)), family, layout, split)
        if not plain.stands_alone:  # The config is the main model's, which may well be quantised.
            subject = self._load(checkpoint, family, layout, split)
            if sum(problem.tensor != CONFIG_NAME for problem in subject.problems) <= len(plain.problems):
                return subject
        stale = "has a quantization_config, but no tensor is quantised: it describes the input"
        return _with(plain, Problem(CONFIG_NAME, Mistake.STALE_CONFIG, stale, key=SCHEME_KEY))


def _is_codes(tensor: StoredTensor) -> bool:
    packed = tensor.dtype not in FLOATS and tensor.name.endswith(("weight", "weight_packed", "_blocks"))
    return packed or tensor.dtype == "F8_E4M3"


def _with(subject: Subject, *problems: Problem) -> Subject:
    return replace(subject, problems=[*problems, *subject.problems])


def bind(
    checkpoint: Checkpoint, family: Family, layout: str, split: Parallelism | None, as_source: bool = False
) -> Binding:
    config = Settings(checkpoint.config)
    with blaming_plugins(family):
        binding = Binding.of(family.build(config), config, checkpoint, split)
        binding.as_source = as_source
        family.layouts[layout](binding)
    return binding


def _check_split(checkpoint: Checkpoint, layout: str, binding: Binding) -> None:
    split = binding.parallelism
    ways = (
        (split.tp > 1 and not binding.sharded, f"has {split.tp} ranks", "ranks"),
        (split.pp > 1 and not binding.pipelined, f"has {split.pp} pipeline stages", "stages"),
        (split.ep and not any(stored.slots for stored in binding.tensors()), "is said to have --ep", "whole experts"),
    )
    for unsupported, found, what in ways:
        if unsupported:
            raise InputError(
                f"{checkpoint.location}: {found}, but the layout {layout} does not split this model over {what}. "
                "Name the right one with --layout."
            )
