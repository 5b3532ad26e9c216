"""`convert` and `synth`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import weightsmith
from weightsmith.cli import options
from weightsmith.cli.output import finish, log, progress_bar
from weightsmith.support.folding import summary
from weightsmith.support.text import size_text, visible

if TYPE_CHECKING:
    from weightsmith import Conversion


def convert(
    source: options.Source,
    out: Annotated[str | None, Argument(metavar="OUT", help="The folder, or the .gguf file, to write.")] = None,
    to: Annotated[
        str | None,
        Option(metavar="LAYOUT", help="hf, vllm, gguf, mlx, ... Default: as OUT or --recipe implies, else vllm."),
    ] = None,
    from_layout: Annotated[
        str | None, Option("--from", metavar="LAYOUT", help="Default: as SRC's files say, else hf.")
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
    verify: Annotated[bool, Option("--verify", help="Then verify OUT against SRC.")] = False,
    weights_only: options.WeightsOnly = False,
    golden: Annotated[Path | None, Option(metavar="FILE", help="With --verify, compare OUT with this too.")] = None,
    device: options.Device = "auto",
    prompt: options.Prompt = None,
    tokens: options.Tokens = None,
    plugin: options.Plugin = None,
    trust_remote_code: options.TrustRemoteCode = False,
    allow: options.Allow = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Export what a trainer saved, or convert for an engine.

    SRC's kind is recognised from its files: a transformers folder, a LoRA adapter, FSDP, ZeRO, Megatron or torchtitan
    state, Meta's or Mistral's files, GGUF or MLX. --to hf takes a model of any architecture.
    """
    if not verify:  # numpy's idle BLAS threads would spin on the cores that the copy needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _telling_what_was_written(), progress_bar() as progress:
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
            verify=verify,
            weights_only=weights_only,
            golden=golden,
            device=device,
            prompt=prompt,
            tokens=options.parse_tokens(tokens),
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            allow=allow or (),
            html=html,
            progress=progress,
        )
    _log_remarks(done)
    if dry_run and verify:
        log("note: a dry run writes nothing, so nothing is verified")
    if done.left_in:
        log(f"note: {done.out} is unchanged. The new output is left in {done.left_in}, where --resume finds it.")
    if as_json and done.report:
        log(_summary(done))
    finish(as_json, done.to_json, lambda: "\n".join(_lines(done)), done.exit_code)


@contextmanager
def _telling_what_was_written() -> Iterator[None]:
    from weightsmith.converting.result import UnverifiedError

    try:
        yield
    except UnverifiedError as error:
        _log_remarks(error.conversion)
        log(_summary(error.conversion))
        raise


def _lines(done: "Conversion") -> Iterator[str]:
    if done.dry_run:
        yield f"{done.describe()}\n"
    yield _summary(done)
    if done.report:
        from weightsmith.reports.text import render_text

        unsaid = tuple(warning for warning in done.report.warnings if warning not in done.warnings)
        yield render_text(replace(done.report, warnings=unsaid))
    if not (done.dry_run or done.exit_code):
        next_steps = {"Serve": done.serve, "Quantise": done.quantize_with, "Publish": done.upload}
        yield from (f"{verb} it with:\n  {visible(command)}" for verb, command in next_steps.items() if command)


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
    config: Annotated[str, Argument(metavar="CONFIG", help="A config.json, a folder that holds one, or a hub id.")],
    out: Annotated[str, Argument(metavar="OUT", help="The folder to write.")],
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same bytes.")] = 0,
    dtype: Annotated[str | None, Option(metavar="D", help="Default: the config's, else bfloat16.")] = None,
    layout: Annotated[str, Option(metavar="NAME", help="The source layout of a bundled recipe.")] = "hf",
    recipe: options.Recipe = None,
    forms: Annotated[
        list[str] | None, Option("--form", metavar="NAME", help="A source form, such as per_expert. May be repeated.")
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
            forms=forms or (),
            max_shard_size=max_shard_size,
            overwrite=overwrite,
            progress=progress,
        )
    finish(
        as_json,
        done.to_json,
        lambda: visible(f"Wrote {done.tensors} tensors ({done.layout}): {size_text(done.nbytes)} in {out}"),
    )
