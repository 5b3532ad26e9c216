"""`convert`: from a checkpoint in one layout to a folder in another."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME, parse_dtype
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.writer import parse_size
from weightsmith.conversion.choice import DEFAULT_SOURCE, choose_recipe
from weightsmith.conversion.destination import require_replaceable, resolve_destination
from weightsmith.conversion.folder import folder_contents, weight_paths
from weightsmith.conversion.runner import RunOptions, Written, write_folder
from weightsmith.plan.display import describe_plan
from weightsmith.plan.model import Options, Plan
from weightsmith.plan.planner import make_plan
from weightsmith.recipe.limits import MAX_RANKS
from weightsmith.recipe.scope import Scope
from weightsmith.support.bulk import collector_paused
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """What `convert` did or, in a dry run, would do."""

    source: str
    out: Path | None
    dry_run: bool
    from_layout: str
    to_layout: str
    recipe: str
    ranks: int
    source_tensors: int
    tensors: int
    """On each rank."""
    nbytes: int
    files: tuple[str, ...]
    reused: int
    """Tensors that `resume` did not write again."""
    dropped: Mapping[str, list[str]]
    not_restored: Mapping[str, list[str]]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    serve: str | None
    _plan: Plan = field(repr=False, compare=False)

    def describe(self) -> str:
        """The plan, with repeated layers folded."""
        with collector_paused():
            return describe_plan(self._plan)

    def to_json(self) -> dict[str, Any]:
        result = {name: value for name, value in vars(self).items() if name != "_plan"}
        result["out"] = self.out and str(self.out)
        result |= {name: list(result[name]) for name in ("files", "notes", "warnings")}
        if self.dry_run:
            result["plan"] = [
                {
                    "name": output.name,
                    "dtype": LONG_NAME[output.nodes[0].dtype],
                    "shape": list(output.nodes[0].shape),
                    "rule": output.rule,
                    "origin": output.origin(),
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
    config: str | Path | None = None,
    revision: str | None = None,
    tp: int = 1,
    dtype: str | None = None,
    dequantize: bool = False,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    fsync: bool = False,
    ray: str | None = None,
    dry_run: bool = False,
    progress: Progress = silent,
) -> Conversion:
    """Convert a folder, file or hub id. `to` defaults to `vllm`, or to the target of `recipe`."""
    if out is None and not dry_run:
        raise InputError("OUT is missing: name the folder to write, or ask for a dry run with --dry-run")
    if not 1 <= tp <= MAX_RANKS:
        raise InputError(f"--tp: expected 1 to {MAX_RANKS} ranks, found {tp}")
    out = out and Path(out).expanduser()
    max_shard_bytes = None if max_shard_size is None else parse_size(max_shard_size)
    cast_to = parse_dtype(dtype) if dtype else None
    if out is not None and not (dry_run or resume or Path(source).exists()):  # Before a long download.
        require_replaceable(Path(out), overwrite)
    with collector_paused():
        checkpoint = open_checkpoint(source, config=config, revision=revision, headers_only=dry_run)
        chosen, from_layout, to = choose_recipe(checkpoint, from_layout, to, recipe, dequantize)
        plan = make_plan(checkpoint, chosen, Options(from_layout, to, tp, cast_to, dequantize))
    serve = None if out is None else _serve_command(checkpoint, plan, Path(out))
    written = Written((), 0, ())
    if out is not None and not dry_run:
        inputs = [*weight_paths(checkpoint), *checkpoint.side_files.values(), *chosen.files]
        inputs += [checkpoint.config.path] if checkpoint.optional_config else []
        folder = resolve_destination(out, None if Path(source).is_file() else checkpoint.folder, inputs)
        contents = folder_contents(checkpoint, plan, config is not None, max_shard_bytes or _part_size(plan))
        written = write_folder(contents, folder, RunOptions(overwrite, resume, fsync, ray, progress))
    return Conversion(
        source=checkpoint.location,
        out=None if out is None else Path(out),
        dry_run=dry_run,
        from_layout=from_layout,
        to_layout=to,
        recipe=chosen.name,
        ranks=tp,
        source_tensors=plan.input_count,
        tensors=len(plan.outputs),
        nbytes=plan.nbytes,
        files=written.files,
        reused=written.reused,
        dropped=plan.dropped,
        not_restored=plan.not_restored,
        notes=plan.notes + written.notes,
        warnings=plan.warnings,
        serve=serve,
        _plan=plan,
    )


def _part_size(plan: Plan) -> int:
    """Writes to one file wait for each other, so a model gets enough files for the threads to share."""
    return min(max(plan.nbytes // 16, 500_000_000), 5_000_000_000)


def _serve_command(checkpoint: Checkpoint, plan: Plan, out: Path) -> str | None:
    spec, folder = plan.recipe.spec, shlex.quote(str(out))
    if plan.options.target_layout != spec.target:
        return f"vllm serve {folder}" if plan.options.target_layout == DEFAULT_SOURCE and not spec.partial else None
    scope = Scope(checkpoint.optional_config, {"out": folder, "ranks": plan.options.ranks})
    return scope.text(spec.serve, plan.recipe.document.at("serve")) or None
