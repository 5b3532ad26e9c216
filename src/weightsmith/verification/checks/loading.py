"""Whether the folder's loader would accept its files, and take from them the weights that were judged."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.containers.rank_files import rank_file_name
from weightsmith.checkpoint.containers.shards import SAFETENSORS
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.loading_rules import ENTRY_FILES, NAMED_WEIGHTS, entry_file, file_refusal, is_safetensors
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.writers.safetensors import INDEX_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.folding import summary
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_loading(comparison: Comparison) -> Iterator[Result]:
    subject, checkpoint = comparison.given, comparison.given.checkpoint
    findings = [Finding(rival.name, Mistake.OTHER_WEIGHTS, rival.explanation) for rival in checkpoint.rivals]
    # A stray bias or an untied head takes effect once a loader finds it.
    modules = {name.rpartition(".")[0] for name in subject.model.weights} | {"lm_head"}
    for name in (n for n in checkpoint.unlisted if n.rpartition(".")[0] in modules or subject.binding.loaded_files):
        findings.append(Finding(name, Mistake.OTHER_WEIGHTS, "is not in the index, but loaders read all of a shard"))
    if not subject.has_known_loader or not checkpoint.is_whole_folder:
        what = f"loader of the layout {subject.layout}" if checkpoint.is_whole_folder else "loader"
        why = "" if checkpoint.is_whole_folder else ", as a lone file or --config was given"
        yield Result(Aspect.STRUCTURE, Outcome.UNCOMPARED, reason=f"whether a {what} accepts the folder{why}")
    else:
        findings += _refused_files(checkpoint)
        if pattern := subject.binding.loaded_files:
            findings += _by_pattern(checkpoint, pattern)
        else:
            findings += _pretrained(checkpoint) if subject.layout == HF else _by_rank(checkpoint)
    yield from (Result(Aspect.STRUCTURE, Outcome.DIFFERS, finding) for finding in findings)


def _refused_files(checkpoint: Checkpoint) -> Iterator[Finding]:
    for path in (checkpoint.folder / CONFIG_NAME, *checkpoint.weight_files):
        if reason := file_refusal(path):
            yield _unloadable(_name(checkpoint, path), f"would be refused by the loader: {reason}")


def _by_pattern(checkpoint: Checkpoint, pattern: str) -> Iterator[Finding]:
    """Such a loader reads no index."""
    ours = [name for path in checkpoint.weight_files if not (name := _name(checkpoint, path)).endswith(".json")]
    loaded = [name for name in checkpoint.names if "/" not in name and fnmatchcase(name, pattern)]
    for name in (name for name in ours if name not in loaded):
        yield _unloadable(name, f"would not be found: this layout's loader reads only files named like {pattern}")
    for name in (name for name in loaded if name not in ours):
        yield Finding(name, Mistake.OTHER_WEIGHTS, f"is not in the index, but the loader reads every {pattern}")


def _by_rank(checkpoint: Checkpoint) -> Iterator[Finding]:
    if not checkpoint.rank_files:
        name, wanted = _name(checkpoint, checkpoint.weight_files[0]), rank_file_name(ONLY_RANK, False, 0)
        yield _unloadable(name, f"would not be found: this layout's loader reads only files named like {wanted}")


def _pretrained(checkpoint: Checkpoint) -> Iterator[Finding]:
    entry = entry_file(checkpoint.names, checkpoint.config)
    ours = [_name(checkpoint, path) for path in checkpoint.weight_files]
    if entry is None:
        wanted = INDEX_NAME if re.search(r"-[0-9]", ours[0]) or len(ours) > 1 else ENTRY_FILES[0]
        yield _unloadable(wanted, f"is missing, so transformers would not find {summary(ours, 2)}")
    elif NAMED_WEIGHTS in checkpoint.config.raw and not (is_safetensors(entry) and entry in checkpoint.names):
        explanation = f"gives {NAMED_WEIGHTS} as {entry}, which is no safetensors file of this folder"
        yield Finding(CONFIG_NAME, Mistake.UNLOADABLE, explanation, key=NAMED_WEIGHTS)
    elif entry not in ours and (checkpoint.rank_files or not is_safetensors(entry)):
        yield Finding(entry, Mistake.OTHER_WEIGHTS, f"is what transformers loads, in place of {ours[0]}")
    elif entry in ours and not ours[0].endswith(".index.json") and len(ours) > 1:
        others = summary(name for name in ours if name != entry)
        yield _unloadable(entry, f"is all that transformers loads: there is no index to name {others}")
    elif entry in ours[1:] and len(ours) > 2:
        yield _unloadable(entry, f"is all that transformers loads, as it goes before {ours[0]}")
    elif nests := summary(sorted(checkpoint.nested_under - {""}), 2):
        yield _unloadable(entry, f"holds dicts ({nests}) and transformers does not look into them. Use convert --to hf")


def check_unjudged_weights(comparison: Comparison) -> Iterator[Result]:
    """Engines load `hf` folders too, and pick their files by other rules than transformers."""
    checkpoint, facts = comparison.given.checkpoint, comparison.baseline.facts
    if comparison.given.layout != HF:
        return
    ours = {_name(checkpoint, path) for path in checkpoint.weight_files}
    for name in checkpoint.names:
        if name in ours or "/" in name or name.startswith(".") or not name.endswith(SAFETENSORS):
            continue
        if not name.startswith("consolidated"):
            if INDEX_NAME not in ours:
                yield _warning(f"{name} was not judged, and with no index an engine may load it with the weights.")
        elif facts and facts.side.files is not None and name not in facts.side.others:
            explanation = "is not in the source, and an engine may load it in place of the weights that were judged"
            yield Result(Aspect.STRUCTURE, Outcome.DIFFERS, Finding(name, Mistake.SIDE_FILE, explanation))
        else:
            yield _warning(f"{name} was not judged, and an engine may load it in place of the weights that were.")


def _warning(text: str) -> Result:
    return Result(Aspect.STRUCTURE, Outcome.WARNING, reason=text)


def _name(checkpoint: Checkpoint, path: Path) -> str:
    """A source's file may lie elsewhere, as an adapter's base does."""
    return path.relative_to(checkpoint.folder).as_posix() if path.is_relative_to(checkpoint.folder) else path.name


def _unloadable(name: str, explanation: str) -> Finding:
    return Finding(name, Mistake.UNLOADABLE, explanation)
