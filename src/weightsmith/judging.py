"""`verify`: the verifier's report, with what the recipes know of the engine that will load the folder.

This is the one place where the two sides meet. Only warnings cross, and a draft's question whether a folder is `hf`,
so nothing in a recipe can change a verdict.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME, SHORT_NAME, DType, parse_dtype
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.opening import open_as_it_is
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.checkpoint.watching import Watch
from weightsmith.plan.expansion import Expansion, expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.recipe.library import recipe_in
from weightsmith.recipe.parts import bundled_family_of
from weightsmith.reference.devices import on_device, pick_device
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.registry import Registry
from weightsmith.reports.files import report_writer
from weightsmith.reports.page import render_html
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent
from weightsmith.verification.golden.files import read_golden
from weightsmith.verification.golden.recorded import RecordedGolden
from weightsmith.verification.judge import Request, judge
from weightsmith.verification.report import Report
from weightsmith.verification.sources import SourceFinder, SourceOptions, layout_of
from weightsmith.verification.waivers import Waivers

_CAST_LATER = "As this source cannot be run, verify a conversion without --dtype, and then cast that folder."


class UnboundSource(InputError):
    """With no golden, the source would have to be run, and nothing says how to read its layout."""


@reporting_os_errors()
def verify(
    folder: str | Path,
    *,
    golden: str | Path | None = None,
    source: str | Path | None = None,
    base: str | Path | None = None,
    source_layout: str | None = None,
    source_config: str | Path | None = None,
    source_revision: str | None = None,
    layout: str | None = None,
    config: str | Path | None = None,
    dtype: DType | None = None,
    pp: int | None = None,
    ep: bool = False,
    redundant_experts: int = 0,
    device: str = "auto",
    prompt: str | None = None,
    tokens: int | Sequence[int] | None = None,
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    allow: Sequence[str] = (),
    weights_only: bool = False,
    ray: str | None = None,
    html: str | Path | None = None,
    progress: Progress = silent,
) -> Report:
    """Run the reference on `folder` and compare it with `golden`, or with one recorded from the source."""
    _check_options(golden is not None, prompt is not None or tokens is not None, weights_only, ray)
    write_html = report_writer(None if html is None else Path(html))
    registry = Registry(plugin)
    watch = Watch(folder, config)
    checkpoint = open_as_it_is(folder, config=config)
    watch.follow(checkpoint)
    read = None if golden is None else read_golden(Path(golden))
    if weights_only and read is not None and not isinstance(read, RecordedGolden):
        raise InputError(
            f"{golden}: holds outputs and no weights, so --weights-only has nothing to compare. "
            "Give --source SRC in its place, or a golden from `golden record`."
        )
    if read is None and source is None and (reason := why_source_cannot_run(checkpoint, registry)):
        raise UnboundSource(
            f"{checkpoint.location}: {reason}. Record a golden from the source's own code and give it as "
            "--golden FILE (see docs/porting-to-hf.md), or supply a binding with --plugin FILE."
        )
    layout = layout_of(checkpoint, layout)
    as_format_1 = isinstance(read, RecordedGolden) and read.facts.family == "transformers" and layout == HF
    of_source = SourceOptions(source, base, source_layout, source_config, source_revision)

    def judged(on: torch.device) -> tuple[SourceFinder, Report, Parallelism]:
        loader = Loader(registry, on, trust_remote_code, as_format_1, weights_only=bool(weights_only))
        request = Request(
            loader=loader,
            checkpoint=checkpoint,
            layout=layout,
            split=checkpoint.stated_parallelism(pp, bool(ep), redundant_experts),
            golden=read,
            source=SourceFinder(loader, checkpoint, of_source),
            dtype=LONG_NAME[parse_dtype(dtype)] if dtype else None,
            ray=ray,
            prompt=prompt,
            tokens=tokens,
            waivers=Waivers.of(allow),
            progress=progress,
        )
        return request.source, *judge(request)

    (finder, report, split), of_device = on_device(device, judged)
    watch.require_unchanged()
    is_cast = checkpoint.manifest and checkpoint.manifest.dtype
    if report.reason and is_cast and source is None and why_source_cannot_run(checkpoint, registry):
        report = replace(report, reason=f"{report.reason} {_CAST_LATER}")
    of_engine = [] if checkpoint.metadata else _engine_warnings(checkpoint.config, layout, split)
    report = replace(
        report,
        warnings=(*report.warnings, *finder.finish(), *of_engine, *of_device),
        source=finder.opened.location if finder.opened else None,
        golden=None if golden is None else str(golden),
    )
    write_html(lambda: render_html(report))
    return report


def _check_options(has_golden: bool, has_input: bool, weights_only: bool, ray: str | None) -> None:
    if has_golden and has_input:
        raise InputError("a golden holds its own input, so --prompt and --tokens cannot go with --golden.")
    if weights_only and has_input:
        raise InputError("--weights-only runs nothing, so --prompt and --tokens cannot go with it.")
    if ray and not weights_only:
        raise InputError("--ray shares out the comparison of weights, and no forward pass: add --weights-only.")


def why_source_cannot_run(checkpoint: Checkpoint, registry: Registry) -> str | None:
    """None unless the folder was converted from a layout that the reference cannot read, as research code's is."""
    layout = checkpoint.manifest.source.layout if checkpoint.manifest else HF
    if (
        layout == HF
        or checkpoint.metadata
        or registry.has_layout(architecture := checkpoint.config.architecture, layout)
    ):
        return None
    return f"its source cannot be run, as there is no binding for the layout {layout!r} of {architecture}"


def loads_as_hf(checkpoint: Checkpoint, as_source: bool) -> bool | None:
    """Whether its tensors are those that its config calls for. None if the model is unknown.

    A source may also have a trainer's prefixes, and tensors to spare.
    """
    loader = Loader(Registry(), pick_device("cpu"))
    try:
        subject = loader.load_source(checkpoint, HF) if as_source else loader.load(checkpoint, HF, None)
    except InputError:
        return None
    harmless = {Mistake.STALE_CONFIG, Mistake.NARROWED, *([Mistake.EXTRA] if as_source else ())}
    return all(problem.mistake in harmless for problem in subject.problems)


def _engine_warnings(config: Config, layout: str, split: Parallelism) -> list[str]:
    """Those that `convert` would print, or why it would refuse the config. None where no recipe is bundled."""
    family = bundled_family_of(config.architecture) if layout != HF else None
    try:
        recipe = family and recipe_in(family, layout)
    except InputError:
        return []
    if not recipe:
        return []
    stated = SHORT_NAME.get(str(config.values.readable().get("dtype")), "")
    dtype = stated if stated in FLOATS else "F32"
    try:
        found = expand(recipe, root_scope(recipe, config, dtype, split), dtype, prefer(lambda _: ()))
    except InputError as refusal:
        return [f"`convert` would refuse this config, so the engine may not load it: {' '.join(str(refusal).split())}"]
    return [*dict.fromkeys(found.warnings), *_unstated(found)]


def _unstated(found: Expansion) -> list[str]:
    if not found.stated:
        return []
    keys = ", ".join(f"{each.key}: {json.dumps(each.value)}" for each in found.stated)
    return [
        "the engine reads keys that this config leaves out or spells otherwise, so it will refuse the folder or "
        f"compute another model. `convert` would write out {keys}"
    ]
