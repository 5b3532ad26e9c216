"""`convert` and `synth`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import weightsmith
from weightsmith.cli import options
from weightsmith.cli.output import finish, log, progress_bar, say
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary
from weightsmith.support.progress import Progress
from weightsmith.support.text import size_text, visible

if TYPE_CHECKING:
    from weightsmith import Conversion, Report


def convert(
    source: options.Source,
    out: Annotated[str | None, Argument(metavar="OUT", help="The folder, or the .gguf file, to write.")] = None,
    to: Annotated[
        str | None, Option(metavar="LAYOUT", help="Default: vllm; gguf for such an OUT; or the target of --recipe.")
    ] = None,
    from_layout: Annotated[
        str | None, Option("--from", metavar="LAYOUT", help="Default: the manifest's layout, else hf.")
    ] = None,
    recipe: options.Recipe = None,
    tp: Annotated[int, Option(metavar="N", help="Split over N tensor-parallel ranks.")] = 1,
    pp: Annotated[int, Option(metavar="N", help="Split the layers into N pipeline stages.")] = 1,
    ep: Annotated[bool, Option("--ep", help="Give each tensor-parallel rank whole experts.")] = False,
    redundant_experts: Annotated[int, Option(metavar="N", help="With --ep, add N spare expert slots.")] = 0,
    dtype: Annotated[str | None, Option(metavar="D", help="Cast all but the tensors that must stay wider.")] = None,
    dequantize: Annotated[bool, Option("--dequantize", help="Write plain weights from quantised ones.")] = False,
    quantize: Annotated[
        str | None, Option(metavar="TYPE", help="Store the matrices as q8_0 (GGUF), or as affine4 or affine8 (MLX).")
    ] = None,
    base: options.Base = None,
    config: options.Config = None,
    revision: options.Revision = None,
    max_shard_size: Annotated[
        str | None, Option(metavar="SIZE", help="The largest file to write. Default: 500MB to 5GB; GGUF is not split.")
    ] = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Keep what an interrupted run finished.")] = False,
    fsync: Annotated[bool, Option("--fsync", help="Make the result survive a power loss.")] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster, or on `local`.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, from headers alone.")] = False,
    verify: Annotated[bool, Option("--verify", help="Then record a golden from SRC and verify OUT.")] = False,
    golden: Annotated[Path | None, Option(metavar="FILE", help="With --verify, compare OUT with this too.")] = None,
    device: options.Device = "auto",
    prompt: options.Prompt = None,
    tokens: options.Tokens = None,
    plugin: options.Plugin = None,
    trust_remote_code: options.TrustRemoteCode = False,
    allow: options.Allow = None,
    as_json: options.Json = False,
) -> None:
    """Convert a checkpoint to another layout.

    With --to hf on an hf source, cast and reshard a model of any architecture.
    """
    token_input = options.parse_tokens(tokens)
    golden = golden and golden.expanduser()
    _check_verifying_options(verify, prompt is not None or tokens is not None, bool(allow), golden)
    if not verify:  # numpy's idle BLAS threads would spin on the cores that the copy needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if (plugin or golden) and out and not dry_run:
        from weightsmith.conversion.destination import resolve_destination

        resolve_destination(out, None, [file.expanduser() for file in (plugin, golden) if file])
    reports: list[Report] = []

    def judge(folder: str | Path, progress: Progress) -> "Report":
        verifying = partial(
            weightsmith.verify,
            folder,
            device=device,
            prompt=prompt,
            tokens=token_input,
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            allow=allow or (),
            progress=progress,
        )
        if golden is None:
            return verifying()
        from weightsmith.cli.goldens import against_both

        return against_both(verifying, golden)

    def passes(folder: Path) -> bool:
        try:
            reports.append(judge(folder, progress))
        except InputError as error:
            raise InputError(*error.args, _left(out, folder)) from None
        return reports[0].exit_code == 0

    with progress_bar() as progress:
        done = weightsmith.convert(
            source,
            out,
            to=to,
            from_layout=from_layout,
            recipe=recipe,
            base=base,
            config=config,
            revision=revision,
            tp=tp,
            pp=pp,
            ep=ep,
            redundant_experts=redundant_experts,
            dtype=dtype,
            dequantize=dequantize,
            quantize=quantize,
            max_shard_size=max_shard_size,
            overwrite=overwrite,
            resume=resume,
            fsync=fsync,
            ray=ray,
            dry_run=dry_run,
            approve=passes if verify else None,
            progress=progress,
        )
    _log_remarks(done)
    serve = f"\nServe it with:\n  {visible(done.serve)}" if done.serve and not dry_run else ""
    if done.quantize_with and not dry_run:
        serve += f"\nQuantise it with:\n  {visible(done.quantize_with)}"
    if dry_run and verify:
        log("note: a dry run writes nothing, so nothing is verified")
    if dry_run or not verify or out is None:
        finish(
            as_json,
            done.to_json,
            lambda: (done.describe() + "\n\n" if dry_run else "") + _summary(done) + serve,
        )

    (log if as_json else say)(_summary(done))
    with progress_bar() as progress:
        report = _renamed(reports[0], done) if reports else judge(done.out or out, progress)
    _finish_verified(done, report, serve, as_json)


def _check_verifying_options(verify: bool, own_input: bool, allow: bool, golden: Path | None) -> None:
    """Before the conversion, which may take hours."""
    if not verify and own_input:
        raise InputError("--prompt and --tokens are the input of a verification: add --verify")
    if not verify and allow:
        raise InputError("--allow waives a difference that a verification finds: add --verify")
    if not verify and golden:
        raise InputError("--golden is what a verification compares with: add --verify")
    if golden and own_input:
        raise InputError("a golden holds its own input, so --prompt and --tokens cannot go with --golden.")
    if golden:
        from weightsmith.cli.goldens import require_usable

        require_usable(golden)


def _renamed(report: "Report", done: "Conversion") -> "Report":
    """A report on the output that was made before it took OUT's place."""
    out = os.path.realpath(str(done.out))
    return replace(report, folder=out, warnings=tuple(text.replace(report.folder, out) for text in report.warnings))


def _left(out: str | Path | None, folder: Path) -> str:
    return f"{out} is unchanged. The new output is left in {folder}, where --resume finds it."


def _finish_verified(done: "Conversion", report: "Report", serve: str, as_json: bool) -> None:
    from weightsmith.reports.text import render_text

    if done.left_in:
        log(f"note: {_left(done.out, done.left_in)}")
    unsaid = tuple(warning for warning in report.warnings if warning not in done.warnings)
    warnings = list(dict.fromkeys(done.warnings + report.warnings))
    finish(
        as_json,
        lambda: {**done.to_json(), **report.to_json(), "warnings": warnings},
        lambda: render_text(replace(report, warnings=unsaid)).rstrip("\n") + ("" if report.exit_code else serve),
        report.exit_code,
    )


def _log_remarks(done: "Conversion") -> None:
    for note in done.notes:
        log(f"note: {note}")
    for verb, groups in (("dropped", done.dropped), ("not restored", done.not_restored)):
        for why, names in groups.items():
            log(f"{verb} ({why}): {summary(names, most=24)}")
    for warning in done.warnings:
        log(f"warning: {warning}")


def _summary(done: "Conversion") -> str:
    ranks = f" on each of {done.ranks} ranks" if done.ranks > 1 else ""
    if done.pp > 1:
        ranks = f" in {done.pp} stages" + (f" of {done.tp} ranks" if done.tp > 1 else "")
    recipe = f" by {done.recipe}" if done.recipe else ""
    reused = f", {done.reused} kept from the earlier run" if done.reused else ""
    place = done.left_in or done.out
    return visible(
        f"{'Would convert' if done.dry_run else 'Converted'} {done.source_tensors} tensors ({done.from_layout}) to "
        f"{done.tensors}{ranks} ({done.to_layout}){recipe}: {size_text(done.nbytes)}"
        f"{f' in {place}' if place else ''}{reused}"
    )


def synth(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A config.json, or a folder that holds one.")],
    out: Annotated[str, Argument(metavar="OUT", help="The folder to write.")],
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same bytes.")] = 0,
    dtype: Annotated[str | None, Option(metavar="D", help="Default: the config's, else bfloat16.")] = None,
    layout: Annotated[str, Option(metavar="NAME", help="The source layout of a bundled recipe.")] = "hf",
    recipe: options.Recipe = None,
    form: Annotated[
        list[str] | None, Option(metavar="NAME", help="A source form, such as per_expert. May be repeated.")
    ] = None,
    max_shard_size: Annotated[str, Option(metavar="SIZE", help="The largest file to write.")] = "5GB",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a seeded random checkpoint for a config."""
    with progress_bar() as progress:
        done = weightsmith.synth(
            config,
            out,
            seed=seed,
            dtype=dtype,
            layout=layout,
            recipe=recipe,
            forms=form or (),
            max_shard_size=max_shard_size,
            overwrite=overwrite,
            progress=progress,
        )
    finish(
        as_json,
        done.to_json,
        lambda: visible(f"Wrote {done.tensors} tensors ({done.layout}): {size_text(done.nbytes)} in {out}"),
    )
