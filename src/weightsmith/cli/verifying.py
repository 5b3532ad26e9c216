"""`verify`, `golden record` and `check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import weightsmith
from weightsmith.cli import options
from weightsmith.cli.output import finish, log, progress_bar
from weightsmith.support.text import size_text, visible

Layout = Annotated[str | None, Option(metavar="NAME", help="Default: the manifest's layout, else hf.")]


def verify(
    folder: Annotated[str, Argument(metavar="DIR", help="The folder, GGUF file or hub id to judge.")],
    golden: Annotated[Path | None, Option(metavar="FILE", help="What to compare with.")] = None,
    source: Annotated[
        str | None,
        Option(metavar="SRC", help="What it was made from. With no golden, the default is the manifest's source."),
    ] = None,
    base: options.Base = None,
    source_layout: Annotated[
        str | None, Option(metavar="NAME", help="The source's layout. Default: as its files say, else hf.")
    ] = None,
    source_config: Annotated[
        str | None, Option(metavar="FILE|ID", help="The config, for a source that has none.")
    ] = None,
    source_revision: Annotated[
        str | None, Option(metavar="REV", help="The branch, tag or commit of a source on the hub.")
    ] = None,
    weights_only: options.WeightsOnly = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="With --weights-only, read on a Ray cluster, or on `local`.")
    ] = None,
    layout: Layout = None,
    config: options.Config = None,
    dtype: Annotated[str | None, Option(metavar="D", help="Says that a cast to D was meant.")] = None,
    pp: Annotated[
        int | None, Option(metavar="N", help="Says that there are N stages. Default: as the files say.")
    ] = None,
    ep: Annotated[bool, Option("--ep", help="With no manifest: says that ranks hold whole experts.")] = False,
    redundant_experts: Annotated[int, Option(metavar="N", help="With --ep: says that N slots are spare.")] = 0,
    device: options.Device = "auto",
    prompt: options.Prompt = None,
    tokens: options.Tokens = None,
    plugin: options.Plugin = None,
    trust_remote_code: options.TrustRemoteCode = False,
    allow: options.Allow = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Judge any copy, and name the faulty tensor.

    It is held to its source, to a golden file, or to both.
    """
    from weightsmith.reports.text import render_text

    with progress_bar() as progress:
        report = weightsmith.verify(
            folder,
            golden=golden,
            source=source,
            base=base,
            source_layout=source_layout,
            source_config=source_config,
            source_revision=source_revision,
            weights_only=weights_only,
            ray=ray,
            layout=layout,
            config=config,
            dtype=dtype,
            pp=pp,
            ep=ep,
            redundant_experts=redundant_experts,
            device=device,
            prompt=prompt,
            tokens=options.parse_tokens(tokens),
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            allow=allow or (),
            html=html,
            progress=progress,
        )
    finish(as_json, report.to_json, lambda: render_text(report), report.exit_code)


def record(
    source: options.Source,
    file: Annotated[Path, Argument(metavar="FILE", help="The golden to write.")],
    layout: Layout = None,
    config: options.Config = None,
    revision: options.Revision = None,
    dtype: Annotated[str | None, Option(metavar="D", help="Round SRC as `convert --dtype D` does.")] = None,
    to: Annotated[str, Option(metavar="LAYOUT", help="With --dtype, the layout of that conversion.")] = "vllm",
    oracle: Annotated[str, Option(metavar="auto|transformers|reference", help="Who computes it.")] = "auto",
    device: options.Device = "auto",
    prompt: options.Prompt = None,
    tokens: options.Tokens = None,
    plugin: options.Plugin = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Write a golden file from a checkpoint that is known to be right."""
    with progress_bar() as progress:
        done = weightsmith.record_golden(
            source,
            file,
            layout=layout,
            config=config,
            revision=revision,
            dtype=dtype,
            to=to,
            oracle=oracle,
            device=device,
            prompt=prompt,
            tokens=options.parse_tokens(tokens),
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            progress=progress,
        )
    for warning in done.warnings:
        log(f"warning: {warning}")
    text = f"Recorded {done.tokens} tokens with {done.oracle}: {size_text(done.size)} in {file}"
    finish(as_json, done.to_json, lambda: visible(text))


def check(
    path: Annotated[Path, Argument(metavar="PATH", help="A folder of cases, or a release list in YAML.")],
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit report.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write a job summary.")] = None,
    html: options.Html = None,
    mutate: Annotated[bool, Option("--mutate", help="Plant faults, and report how many are caught.")] = False,
    device: options.Device = "auto",
    plugin: options.Plugin = None,
    trust_remote_code: options.TrustRemoteCode = False,
    allow: options.Allow = None,
    as_json: options.Json = False,
) -> None:
    """The release gate: convert and verify every case."""
    from weightsmith.gate.rendering import render_text

    with progress_bar() as progress:
        result = weightsmith.check(
            path,
            junit=junit,
            markdown=markdown,
            html=html,
            mutate=mutate,
            device=device,
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            allow=allow or (),
            progress=progress,
        )
    finish(as_json, result.to_json, lambda: render_text(result), result.exit_code)
