"""`golden record`: what a source computes and holds, in a file small enough to commit."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import DType, parse_dtype
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, HF
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.watching import Watch
from weightsmith.reference.devices import exact_float32, on_device
from weightsmith.reference.family import blaming_plugins
from weightsmith.reference.loader import Loader
from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.registry import Registry
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import summary
from weightsmith.support.progress import Progress, silent
from weightsmith.verification.casts import as_recorded
from weightsmith.verification.evidence.digests import exact_digests
from weightsmith.verification.evidence.fingerprints import Fingerprints
from weightsmith.verification.evidence.oracle import Activations, compute
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.evidence.side_files import side_facts
from weightsmith.verification.evidence.unread import unread_facts
from weightsmith.verification.golden.files import is_our_golden
from weightsmith.verification.golden.recorded import GOLDEN_FORMAT, Facts, IntendedCast, RecordedGolden, write_golden
from weightsmith.verification.sources import layout_of, load_source
from weightsmith.version import __version__

_WEIGHTS_ALONE = "the source's weights"


@dataclass(frozen=True)
class Recording:
    file: str
    oracle: str
    tokens: int
    size: int
    """In bytes."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "warnings": list(self.warnings)}


@reporting_os_errors()
def record_golden(
    source: str | Path,
    file: str | Path,
    *,
    layout: str | None = None,
    config: str | Path | None = None,
    revision: str | None = None,
    dtype: DType | None = None,
    to: str = DEFAULT_TARGET,
    device: str = "auto",
    prompt: str | None = None,
    tokens: int | Sequence[int] | None = None,
    oracle: str = "auto",
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    progress: Progress = silent,
) -> Recording:
    """Write a golden for `source`. With `dtype`, it is for a conversion to the layout `to` with that cast."""
    path = Path(os.path.realpath(file))
    if path.exists() and not (path.is_file() and (is_our_golden(path) or not path.stat().st_size)):
        raise InputError(f"{path}: exists and is not a golden of ours, so it is not replaced. Name another file.")
    cast = IntendedCast(parse_dtype(dtype), None, to) if dtype else None
    registry, watch = Registry(plugin), Watch(source, config)
    checkpoint = open_checkpoint(source, config=config, revision=revision)
    watch.follow(checkpoint)

    def recorded(on: torch.device) -> tuple[Subject, RecordedGolden]:
        loader = Loader(registry, on, trust_remote_code)
        subject = load_source(loader, checkpoint, layout_of(checkpoint, layout))
        if to not in (known := dict.fromkeys([HF, DEFAULT_TARGET, *subject.family.layouts])):
            raise InputError(f"--to: expected one of {', '.join(known)}, found {to}.")
        chosen = choose_input(subject, prompt, tokens, trust_remote_code)
        return subject, record(loader, as_recorded(subject, cast), chosen, cast, oracle, progress)

    with exact_float32(), keeping_files_open():
        (subject, golden), of_device = on_device(device, recorded)
    watch.require_unchanged()
    write_golden(golden, path)
    extra = [name for name in subject.unread if not subject.tolerates(name)]
    unplaced = [f"the source's config has no place for its {summary(extra)}."] if extra else []
    warnings = (*subject.checkpoint.notes, *checkpoint.warnings, *golden.warnings, *unplaced, *of_device)
    count = golden.inputs[TOKENS].numel() if TOKENS in golden.inputs else 0
    return Recording(str(file), golden.oracle, count, path.stat().st_size, warnings)


def record(
    loader: Loader,
    source: Subject,
    chosen: Input,
    cast: IntendedCast | None,
    oracle: str,
    progress: Progress,
    only: Collection[str] | None = None,
    identical: Collection[str] = (),
) -> RecordedGolden:
    """`source` is already rounded for `cast`. With `only`, it holds just those weights, and nothing is run."""
    weights = source.weights + [part for q in source.reader.quantized.values() for part in q.components]
    weights = [weight for weight in weights if only is None or weight.owner in only]
    blank = tuple(weight for weight in weights if weight.name in identical)
    prints, location = Fingerprints(source.reader, blank), source.checkpoint.location
    with blaming_plugins(source.family):
        found = Activations(_WEIGHTS_ALONE)
        if only is None and not source.weights_only:
            found = compute(loader, source, chosen.values, oracle, prints, progress)
    fingerprints = {name: values.cpu() for name, values in prints.of(weights).items()}
    broken = [source.stored(w).name for w in weights if not fingerprints[w.name].isfinite().all()]
    broken += [f"the output of {key}" for key, s in found.sketches.items() if not s.values.isfinite().all()][:1]
    if broken:
        raise InputError(f"{location}: has NaN or infinity{' once it is cast' if cast else ''} in {summary(broken)}.")
    digests, forms = exact_digests(source, prints.digests)
    extra = [name for name in source.unread if not source.tolerates(name)]
    modules = {name.rpartition(".")[0] for stored in source.binding.tensors() for name in stored.names()}
    facts = Facts(
        format=GOLDEN_FORMAT,
        written_by=f"weightsmith {__version__}",
        oracle=found.oracle,
        family=source.main.naming,
        prompt=chosen.prompt,
        config=json.dumps(dict(source.checkpoint.config.raw)),
        settings=source.binding.config.used,
        steps=[block.key for block in source.main.blocks],
        weights={weight.name: (list(weight.shape), _dtype(source, weight)) for weight in weights},
        unread=[name for name in extra if name.rpartition(".")[0] in modules],
        side=side_facts(source.checkpoint, loader.trust_remote_code),
        cast=cast,
        layout=source.layout,
        others=unread_facts(source) if only is None else {},
        forms=forms,
    )
    return RecordedGolden(
        name=location,
        inputs=chosen.values,
        facts=facts,
        hidden=found.hidden,
        sketches=found.sketches,
        chosen=found.chosen,
        fingerprints=fingerprints,
        warnings=(*chosen.warnings, *found.warnings),
        digests=digests,
        identical=blank,
    )


def _dtype(source: Subject, weight: Weight) -> str:
    """The type whose precision the weight's values have, once rounded."""
    rounding, stored = source.reader.rounding, source.dtype(weight)
    if rounding is None:
        return stored
    if weight.name in source.reader.quantized or (rounding.dequantized and weight.name in source.unpacked):
        return rounding.dequantized or stored
    return stored if rounding.spares(weight) or rounding.dtype in (None, "F32", "F64") else rounding.dtype or stored
