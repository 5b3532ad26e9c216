"""`convert`, with every option of its command."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.dtypes import DType
from weightsmith.conversion import api as conversion
from weightsmith.conversion.destination import resolve_destination
from weightsmith.converting.publishing import upload_command
from weightsmith.converting.result import Conversion, UnverifiedError
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent


@reporting_os_errors()
def convert(
    source: str | Path,
    out: str | Path | None = None,
    *,
    to: str | None = None,
    from_layout: str | None = None,
    recipe: str | Path | None = None,
    base: str | Path | None = None,
    config: str | Path | None = None,
    revision: str | None = None,
    tp: int = 1,
    pp: int = 1,
    ep: bool = False,
    redundant_experts: int = 0,
    dtype: DType | None = None,
    dequantize: bool = False,
    quantize: str | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    fsync: bool = False,
    ray: str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    weights_only: bool = False,
    golden: str | Path | None = None,
    device: str = "auto",
    prompt: str | None = None,
    tokens: int | Sequence[int] | None = None,
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    allow: Sequence[str] = (),
    html: str | Path | None = None,
    approve: Callable[[Path], bool] | None = None,
    progress: Progress = silent,
) -> Conversion:
    """Convert a folder, file or hub id. `to` defaults to `vllm`, the target of `recipe`, or `gguf` for such an `out`.

    With `verify`, the result's `report` judges the output; a mismatch raises nothing. Where `out` holds an old
    checkpoint, the new one replaces it only after a pass, and only if `approve`, given the new folder, agrees.
    """
    golden_file, has_input = Path(golden).expanduser() if golden else None, prompt is not None or tokens is not None
    _require_coherent(verify, has_input, bool(allow), bool(golden), weights_only, bool(html))
    if out and not dry_run and (inputs := [Path(file).expanduser() for file in (plugin, golden) if file]):
        resolve_destination(out, None, inputs)
    check = None
    if verify and out and not dry_run:
        from weightsmith.converting.checking import prepare_check

        _require_outside(html, out)
        check = prepare_check(
            golden_file,
            html,
            weights_only=weights_only,
            ray=ray if weights_only else None,
            device=device,
            prompt=prompt,
            tokens=tokens,
            plugin=plugin,
            trust_remote_code=trust_remote_code,
            allow=allow,
            progress=progress,
        )

    def may_replace(folder: Path) -> bool:
        return (check is None or check.approves(folder, out)) and (approve is None or approve(folder))

    converted = conversion.convert(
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
        needs_config=verify,
        approve=may_replace if check or approve else None,
        progress=progress,
    )
    done = Conversion(**vars(converted))
    if check and done.out:
        try:
            done = replace(done, report=check.report_on(done.out))
        except InputError as error:
            raise _unverified(error, done) from None
    return done if done.exit_code else replace(done, upload=upload_command(converted))


def _require_coherent(verify: bool, has_input: bool, allow: bool, golden: bool, weights_only: bool, html: bool) -> None:
    needing_it = {
        "--prompt and --tokens are the input of a verification": has_input,
        "--allow waives a difference that a verification finds": allow,
        "--golden is what a verification compares with": golden,
        "--weights-only is a way of verifying": weights_only,
        "--html writes the report of a verification": html,
    }
    for purpose, given in needing_it.items():
        if given and not verify:
            raise InputError(f"{purpose}: add --verify")
    if golden and has_input:
        raise InputError("a golden holds its own input, so --prompt and --tokens cannot go with --golden.")
    if weights_only and has_input:
        raise InputError("--weights-only runs no forward pass, so it takes no input. Leave out --prompt and --tokens.")


def _require_outside(html: str | Path | None, out: str | Path) -> None:
    """A report names the user's own paths, and would be published with the folder."""
    if html and Path(html).expanduser().resolve().is_relative_to(Path(out).expanduser().resolve()):
        raise InputError(f"{html}: lies in {out}, which is for the checkpoint. Name a file beside it for --html.")


def _unverified(error: InputError, done: Conversion) -> UnverifiedError:
    again = f"weightsmith verify {shlex.quote(str(done.out))}"
    unverified = UnverifiedError(*error.args, f"The output is written, but not verified. To try again, run `{again}`.")
    unverified.conversion = done
    return unverified
