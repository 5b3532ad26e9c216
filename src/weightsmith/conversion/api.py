"""`convert`: from a checkpoint in one layout to a folder or a file in another."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME, DType, parse_dtype
from weightsmith.checkpoint.gguf_format import is_gguf
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, GGUF, HF
from weightsmith.checkpoint.opening import open_source
from weightsmith.checkpoint.precision import block_types
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.checkpoint.watching import Watch
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES
from weightsmith.conversion.destination import resolve_destination, staging_for
from weightsmith.conversion.export import prepare_export, unknown_names
from weightsmith.conversion.folder import folder_contents, gguf_contents, source_record
from weightsmith.conversion.gguf_file import check_gguf_options, gguf_writer
from weightsmith.conversion.quantizing import check_quantize, parse_quantize
from weightsmith.conversion.route import choose_route, split_options
from weightsmith.conversion.runner import RunOptions, Written, write_folder
from weightsmith.conversion.serving import quantize_command, serve_command
from weightsmith.plan.model import Options, Plan, Route
from weightsmith.plan.planner import make_plan
from weightsmith.recipe.library import open_recipe_or_family
from weightsmith.support.bulk import collector_paused
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent
from weightsmith.support.text import parse_size


@dataclass(frozen=True, kw_only=True)
class Converted:
    """What `convert` did or, in a dry run, would do."""

    source: str
    out: Path | None
    """Of a split GGUF file, the first part."""
    dry_run: bool
    from_layout: str
    to_layout: str
    recipe: str
    """Several are joined by ` then `. Empty for a plain export."""
    ranks: int
    """Over all stages."""
    tp: int = 1
    pp: int = 1
    ep: bool = False
    redundant_experts: int = 0
    source_tensors: int
    tensors: int
    """Different names, over all ranks."""
    nbytes: int
    files: tuple[str, ...]
    reused: int
    """Tensors that `resume` did not write again."""
    dropped: Mapping[str, list[str]]
    not_restored: Mapping[str, list[str]]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    serve: str | None
    quantize_with: str | None = None
    """The engine's command that quantises the output further."""
    left_in: Path | None = None
    """Where the output is, if `approve` turned it down and OUT is as it was."""
    _plan: Plan = field(repr=False, compare=False)

    def describe(self) -> str:
        """The plan, with repeated layers folded."""
        from weightsmith.plan.display import describe_plan

        with collector_paused():
            return describe_plan(self._plan)

    def to_json(self) -> dict[str, Any]:
        result = {name: value for name, value in vars(self).items() if name != "_plan"}
        result |= {name: result[name] and str(result[name]) for name in ("out", "left_in")}
        result |= {name: list(result[name]) for name in ("files", "notes", "warnings")}
        if self.dry_run:
            result["plan"] = [
                {
                    "name": output.name,
                    "dtype": LONG_NAME[output.nodes[0].dtype],
                    "shape": list(output.nodes[0].shape),
                    "rule": output.rule,
                    "origin": output.origin(),
                    "stages": sorted({rank.stage for rank in output.ranks}),
                }
                for output in self._plan.outputs
            ]
        return result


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
    needs_config: bool = False,
    approve: Callable[[Path], bool] | None = None,
    progress: Progress = silent,
) -> Converted:
    """Convert a folder, file or hub id. `to` defaults to `vllm`, the target of `recipe`, or `gguf` for such an `out`.

    Where `out` holds an old checkpoint, `approve` is given the finished new one, and says whether it may replace it.
    """
    if out is None and not dry_run:
        raise InputError("OUT is missing: name the folder to write, or ask for a dry run with --dry-run")
    given = Parallelism(tp, pp, bool(ep), redundant_experts).checked()
    out = out and Path(os.path.expanduser(out))
    max_shard_bytes = None if max_shard_size is None else parse_size(max_shard_size)
    cast_to = parse_dtype(dtype) if dtype else None
    encoding = parse_quantize(quantize, cast_to, dequantize)
    path = None if out is None else Path(out)
    if path and not (dry_run or resume or Path(source).exists()):  # Before a long download.
        staging_for(path).require_replaceable(overwrite)
    watch = Watch(source, config)
    with collector_paused():
        checkpoint = open_source(source, base=base, config=config, revision=revision, headers_only=dry_run)
        watch.follow(checkpoint)
        given_config = None if config is None else checkpoint.config.given_as
        if adapter := checkpoint.adapter:
            from weightsmith.plan.merging.merge import merge_adapter

            checkpoint = merge_adapter(checkpoint, adapter)
        checkpoint, route, warnings = _routed(checkpoint, path, from_layout, to, recipe, dequantize, encoding, given)
        if needs_config and checkpoint.optional_config is None and not route.legs:
            raise InputError(
                f"{checkpoint.location}: has no config.json, without which the output can be neither loaded nor "
                "verified. Add --config FILE, or the hub id of the model that the run started from."
            )
        if checkpoint.training and not (to or recipe) and route.target == DEFAULT_TARGET:
            note = f"No --to was given, so the layout is {DEFAULT_TARGET}. For a transformers folder, add --to {HF}."
            checkpoint = replace(checkpoint, notes=(*checkpoint.notes, note))
        check_quantize(route, encoding)
        check_gguf_options(route, path)
        split, source_split = split_options(checkpoint, route, given)
        if dequantize and block_types(checkpoint.tensors):
            cast_to = cast_to or "F32"  # Nothing narrower holds the decoded values.
        plan = make_plan(checkpoint, route, Options(split, source_split, cast_to, dequantize, encoding))
        origin = source_record(checkpoint, route, given_config, adapter)
        unfetched = dry_run and bool(origin.revision or origin.base_revision)
        writer = gguf_writer(checkpoint, plan, path, unfetched) if route.files == GGUF_FILES else None
    serve = None if path is None else serve_command(checkpoint, plan, path)
    written = Written((), 0, ())
    if out is not None and not dry_run:
        is_file = checkpoint.own_layout == GGUF or Path(checkpoint.location).is_file()
        source_folder = None if is_file else checkpoint.folder
        recipe_files = [file for leg in route.legs for file in leg.recipe.files]
        destination = resolve_destination(out, source_folder, [*watch.stamps, *recipe_files])
        inputs = checkpoint, plan, watch, origin, max_shard_bytes
        contents = gguf_contents(*inputs, writer) if writer else folder_contents(*inputs)
        written = write_folder(contents, destination, RunOptions(overwrite, resume, fsync, ray, progress, approve))
        if writer:  # A split file is opened by its first part.
            path = Path(out).with_name(written.files[0])
            serve = serve_command(checkpoint, plan, path)
    return Converted(
        source=checkpoint.location,
        out=path,
        dry_run=dry_run,
        from_layout=route.source,
        to_layout=route.target,
        recipe=" then ".join(leg.recipe.name for leg in route.legs),
        ranks=len(split.ranks),
        **msgspec.structs.asdict(split),
        source_tensors=plan.input_count,
        tensors=len(plan.outputs),
        nbytes=plan.nbytes,
        files=written.files,
        reused=written.reused,
        dropped=plan.account.dropped,
        not_restored=plan.account.not_restored,
        notes=(*plan.account.notes, *written.notes),
        warnings=(*dict.fromkeys(warnings + plan.account.warnings), *_unloadable(plan)),
        serve=None if written.left_in else serve,
        quantize_with=None if written.left_in or path is None else quantize_command(plan, path),
        left_in=written.left_in,
        _plan=plan,
    )


def _routed(
    checkpoint: Checkpoint,
    out: Path | None,
    source: str | None,
    target: str | None,
    recipe: str | Path | None,
    dequantize: bool,
    quantize: str | None,
    split: Parallelism,
) -> tuple[Checkpoint, Route, list[str]]:
    """The checkpoint as the first stage takes it, the route, and warnings."""
    own, reader = None if recipe is None else open_recipe_or_family(recipe), None
    warnings: list[str] = []
    default = GGUF if out and is_gguf(out.name) else DEFAULT_TARGET
    if checkpoint.own_layout == GGUF != (target or default):
        from weightsmith.conversion.gguf_source import as_source

        checkpoint, reader, warnings = as_source(checkpoint, own, dequantize)
    if not (source or own) and target == HF and (unknown := unknown_names(checkpoint)):
        source, warnings = HF, [unknown]
    route = choose_route(
        checkpoint,
        source,
        target,
        own,
        dequantize=dequantize,
        quantize=bool(quantize),
        split=split,
        default_target=default,
        reader=reader,
    )
    if not route.legs:
        checkpoint = prepare_export(checkpoint, route.source, stated=bool(source or checkpoint.manifest))
    return checkpoint, route, warnings


def _unloadable(plan: Plan) -> list[str]:
    """Research code has no config for transformers, or one of its own."""
    is_port = plan.route.target == HF and plan.route.source != HF and not plan.route.legs[-1].backwards
    if not is_port or (plan.config and plan.config.raw.keys() & {"model_type", "architectures"}):
        return []
    return ["transformers cannot load the output without a config that names its model: give one with --config FILE"]
