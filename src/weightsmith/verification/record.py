"""`golden record`: what a source computes and holds, in a file small enough to commit."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import parse_dtype
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.reference import transformers_model
from weightsmith.reference.loading import Loaded, Loader, bind, blaming_plugins, exact_float32, pick_device
from weightsmith.reference.reader import Rounding
from weightsmith.reference.registry import Registry
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import fold, summary
from weightsmith.support.progress import Progress, silent
from weightsmith.verification.evidence.fingerprints import Fingerprints
from weightsmith.verification.evidence.oracle import run_reference, run_transformers, uses_transformers
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.evidence.side_files import side_facts
from weightsmith.verification.golden import GOLDEN_FORMAT, Cast, Facts, Golden, is_golden, write_golden
from weightsmith.version import __version__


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
    dtype: str | None = None,
    device: str = "auto",
    prompt: str | None = None,
    tokens: int | Sequence[int] | None = None,
    oracle: str = "auto",
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    progress: Progress = silent,
) -> Recording:
    """Write a golden for `source`. With `dtype`, it is for a conversion to vLLM that casts to that type."""
    path = Path(file)
    if path.exists() and not (path.is_file() and (is_golden(path) or not path.stat().st_size)):
        raise InputError(f"{path}: exists and is not a golden, so it is not replaced. Name another file.")
    cast = Cast(parse_dtype(dtype), None, "vllm") if dtype else None
    with exact_float32(), keeping_files_open():
        loader = Loader(Registry(plugin), pick_device(device), trust_remote_code)
        checkpoint = open_checkpoint(source, config=config, revision=revision)
        loaded = load_source(loader, checkpoint, layout_of(checkpoint, layout))
        chosen = choose_input(checkpoint, loaded.model, prompt, tokens, trust_remote_code)
        golden = record(loaded, chosen, cast, oracle, progress)
    write_golden(golden, path)
    warnings = (*loaded.checkpoint.notes, *golden.warnings)
    return Recording(str(path), golden.oracle, golden.tokens.numel(), path.stat().st_size, warnings)


def layout_of(checkpoint: Checkpoint, given: str | None) -> str:
    layout = given or (checkpoint.manifest and checkpoint.manifest.layout)
    if not layout and checkpoint.rank_files:
        raise InputError(
            f"{checkpoint.location}: holds an engine's rank files and no manifest, so its layout is unknown. "
            "Name it, as in --layout vllm."
        )
    return layout or "hf"


def load_source(loader: Loader, checkpoint: Checkpoint, layout: str) -> Loaded:
    """A source is the measure of everything else, so it must be sound."""
    loaded = loader.load(checkpoint, layout, source=True)
    tolerated = ("extra", "stale_config", "narrowed")
    if problems := [f"{p.tensor} {p.explanation}" for p in loaded.problems if p.fault not in tolerated]:
        listed = "".join(f"\n  {text}" for text, _ in fold(problems)[:8])
        raise InputError(f"{checkpoint.location}: cannot serve as a source in the layout {layout}:{listed}")
    if loaded.steps[0].draft:
        raise InputError(
            f"{checkpoint.location}: is a draft model, which cannot run without the main model's hidden state. "
            "Record the golden from the checkpoint that holds both."
        )
    return loaded


def record(
    source: Loaded,
    chosen: Input,
    cast: Cast | None,
    oracle: str,
    progress: Progress,
    dropped: Collection[str] = (),
) -> Golden:
    """`dropped` names source tensors that a recipe set aside with a reason."""
    source = rounded(source, cast)
    golden = Golden(source.checkpoint.location, "", torch.tensor(chosen.ids), warnings=list(chosen.warnings))
    prints = Fingerprints(source.reader)
    with blaming_plugins(source.family):
        if uses_transformers(source, oracle):
            golden.oracle = f"{transformers_model.version()} in float32"
            run_transformers(source, golden, progress)
        else:
            on = f" on the {source.layout} layout (weightsmith {__version__})" if source.model.stepwise else ""
            golden.oracle = source.family.origin + on
            run_reference(source, golden, prints, progress)
    weights = source.weights + [part for q in source.reader.quantized.values() for part in q.components]
    golden.fingerprints = {name: values.cpu() for name, values in prints.of(weights).items()}
    broken = [source.stored(w).name for w in weights if not golden.fingerprints[w.name].isfinite().all()]
    broken += [f"the output of {key}" for key, s in golden.sketches.items() if not s.values.isfinite().all()][:1]
    if broken:
        after = " once it is cast" if cast else ""
        raise InputError(f"{source.checkpoint.location}: has NaN or infinity{after} in {summary(broken)}.")
    extra = [p.tensor for p in source.problems if p.fault == "extra" and p.tensor not in dropped]
    if extra:
        golden.warnings.append(f"the source's config has no place for its {summary(extra)}.")
    modules = {name.rpartition(".")[0] for stored in source.binding.tensors() for name in stored.names()}
    golden.facts = Facts(
        format=GOLDEN_FORMAT,
        written_by=f"weightsmith {__version__}",
        oracle=golden.oracle,
        family="reference" if source.model.stepwise else "transformers",
        prompt=chosen.prompt,
        config=json.dumps(dict(source.checkpoint.config.raw)),
        settings=source.binding.config.used,
        steps=[step.key for step in source.model.steps if not step.draft],
        weights={w.name: (list(w.shape), _dtype(source, w.name, source.dtype(w), cast)) for w in weights},
        unread=[name for name in extra if name.rpartition(".")[0] in modules],
        side=side_facts(source.checkpoint),
        cast=cast,
    )
    return golden


def rounded(source: Loaded, cast: Cast | None) -> Loaded:
    """The source, read as the conversion's cast leaves it."""
    if cast is None:
        return source
    known = cast.layout in source.family.layouts and cast.layout != source.layout
    target = bind(source.checkpoint, source.family, cast.layout) if known else source.binding
    return replace(
        source, reader=replace(source.reader, rounding=Rounding(cast.dtype, cast.dequantized, target.stored))
    )


def _dtype(source: Loaded, name: str, stored: str, cast: Cast | None) -> str:
    if cast is None or ":" in name:
        return stored
    if name in source.reader.quantized:
        return cast.dequantized or stored
    rounding = source.reader.rounding
    spared = rounding and name in rounding.target and rounding.target[name].float32
    return stored if spared or cast.dtype in (None, "F32", "F64") else cast.dtype or stored
