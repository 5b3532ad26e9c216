"""`recipe draft`: a first recipe for a checkpoint, or the recipe that turned one checkpoint into another."""

import json
import re
import textwrap
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from weightsmith.authoring.draft.arrangement import arrange, copies
from weightsmith.authoring.draft.check import check_draft
from weightsmith.authoring.draft.constants import pair_constants
from weightsmith.authoring.draft.ends import DraftEnds, draft_ends
from weightsmith.authoring.draft.loops import Rule, fold_rules
from weightsmith.authoring.draft.moves import DraftFill, DraftMove, End, Resize
from weightsmith.authoring.draft.names import Affinity, Numbering, natural
from weightsmith.authoring.draft.probes import probe_all
from weightsmith.authoring.draft.relations import Fitter
from weightsmith.authoring.draft.search import Matcher
from weightsmith.authoring.draft.vocabulary import Vocabulary
from weightsmith.authoring.draft.writing import RuleWriter, drop_patterns, to_yaml
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.precision import block_types, commonest_dtype
from weightsmith.recipe.files import RECIPE_FORMAT
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import fold, summary


@dataclass(frozen=True)
class Draft:
    recipe: str
    """The YAML text. To-dos and checks are repeated in its opening comment."""
    todos: tuple[str, ...]
    """What could not be explained."""
    checks: tuple[str, ...]
    """Choices that reproduce the target, but that its values could not confirm."""
    reproduced: int
    """How many of the target's tensors the recipe was seen to write."""
    notes: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return 1 if self.todos else 0

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    def render(self) -> str:
        return self.recipe


@dataclass
class _Mapping:
    rules: list[Rule] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    computed: set[str] = field(default_factory=set)
    todos: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)


@reporting_os_errors()
def draft_recipe(source: str | Path, target: str | Path | None = None, *, config: str | Path | None = None) -> Draft:
    """An identity recipe or, given the same weights as `target`, one worked out from the values."""
    before = _open(source, config, headers_only=target is None)
    after = None if target is None else _open(target, None, headers_only=False)
    ends = draft_ends(before, after, config is not None)
    before = ends.source
    vocabulary = Vocabulary(before.config.values.readable() if before.optional_config else {})
    numbering = Numbering([*before.tensors, *(after.tensors if after else ())])
    with np.errstate(all="ignore"):
        mapping = _work_out(before, after, numbering, vocabulary) if after else _identity(before)
        mapping.checks += _in_place(ends, mapping)
        document = _document(ends, after, mapping, numbering, vocabulary)
        outcome = check_draft("\n".join(to_yaml(document)), before, after, mapping.computed)
    problems = outcome.problems if mapping.rules else ["nothing matches: are these the same weights?"]
    todos = [text for text, _ in fold([*mapping.todos, *problems])]
    if todos:
        document["rules"].insert(0, {"warn": "this recipe is a draft with open to-dos; see its opening comment"})
    reproduced = outcome.exact + len(outcome.rounded)
    comments = ["Drafted by `weightsmith recipe draft`. Every tensor keeps its name and values: edit from here."]
    if after:
        comments = [f"Drafted from values. It reproduces {reproduced} of the target's {len(after.tensors)} tensors."]
    borrowed = [f"Convert with --config {before.config.path}, to give OUT that config."] if ends.borrows_config else []
    comments += borrowed
    if outcome.rounded:
        comments.append(f"Equal within rounding, not bit for bit: {summary(outcome.rounded, 8)}.")
    comments += [f"TODO: {text}" for text in todos] + [f"CHECK: {text}" for text in mapping.checks]
    comments += [
        f"{size} is left as a number where it could be {' or '.join(names)}."
        for size, names in sorted(vocabulary.ambiguous.items())
    ]
    printable = ["".join(c if c.isprintable() else " " for c in text) for text in comments]
    lines = [f"# {line}" for text in printable for line in _wrap(text)] + to_yaml(document)
    notes = (*before.notes, *(after.notes if after else ()), *borrowed)
    return Draft("\n".join(lines) + "\n", tuple(todos), tuple(mapping.checks), reproduced, notes)


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(text, 108, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def _open(location: str | Path, config: str | Path | None, headers_only: bool) -> Checkpoint:
    checkpoint = open_checkpoint(location, config=config, headers_only=headers_only)
    if len(checkpoint.ranks) > 1:
        raise InputError(f"{location}: holds {len(checkpoint.ranks)} ranks. Draft from a one-rank checkpoint.")
    if types := block_types(checkpoint.tensors):
        raise InputError(f"{location}: is quantised ({', '.join(types)}). Draft from plain weights.")
    if checkpoint.optional_config and checkpoint.config.values.get("quantization_config"):
        raise InputError(
            f"{location}: is quantised. Draft from plain weights: their recipe moves codes and scales too."
        )
    return checkpoint


def _identity(checkpoint: Checkpoint) -> _Mapping:
    tensors = checkpoint.tensors.values()
    mapping = _Mapping([DraftMove((End(t.name, t.shape),), (End(t.name),)) for t in tensors if t.nbytes])
    mapping.dropped = [tensor.name for tensor in tensors if not tensor.nbytes]
    mapping.todos = [f"{name} has no elements, so it is dropped" for name in mapping.dropped]
    return mapping


def _work_out(before: Checkpoint, after: Checkpoint, numbering: Numbering, vocabulary: Vocabulary) -> _Mapping:
    sources, targets = (
        probe_all(side.tensors[name] for name in sorted(side.tensors, key=natural)) for side in (before, after)
    )
    search = Matcher(sources, targets, Affinity(numbering), Fitter(vocabulary.constants()))
    search.run()
    pair_constants(search)
    mapping = _Mapping()
    by_source: dict[str, list[DraftMove]] = defaultdict(list)
    for finding in search.findings:
        if move := arrange(finding, search.affinity.split):
            by_source[move.sources[0].name].append(move)
        for placed in finding.placements:
            if any(step.op != "cast" for step in placed.steps):
                mapping.computed.add((placed.part if finding.split else finding.whole).name)
    moves = [found[0] if len(found) == 1 else copies(found) for found in by_source.values()]
    fills = [probe for probe in search.targets.unused() if probe.constant and abs(probe.first) < 3e38]
    mapping.rules = [*moves, *(DraftFill((End(p.name, p.shape),), p.first, p.dtype) for p in fills)]

    explained = {probe.name for finding in search.findings for probe in finding.targets} | {p.name for p in fills}
    used = {probe.name for finding in search.findings for probe in finding.sources}
    mapping.dropped = sorted(before.tensors.keys() - used, key=natural)
    mapping.todos = [
        f"no rule writes {name} ({LONG_NAME[tensor.dtype]} {list(tensor.shape)}): its values were not traced"
        for name, tensor in after.tensors.items()
        if name not in explained
    ]
    if mapping.todos and mapping.dropped:
        mapping.todos.append(f"these are dropped for now, but may be the origin: {summary(mapping.dropped, 12)}")
    spare = search.sources.unused()
    values, shapes = {probe.first for probe in spare if probe.constant}, {probe.shape for probe in spare}
    trimmed = [move.sources[0].name for move in moves if _trims(move)]
    for names, text in (
        (search.guessed, "equal or constant values left a choice, which was made by name, for"),
        (
            [p.name for p in fills if p.first in values or p.shape in shapes],
            "a dropped tensor may be the origin of the constant",
        ),
        (trimmed, "only a part was found in the target, and the rest is trimmed off, of"),
    ):
        if names:
            mapping.checks.append(f"{text} {summary(dict.fromkeys(names), 12)}")
    return mapping


def _in_place(ends: DraftEnds, mapping: _Mapping) -> list[str]:
    """Names and shapes cannot show that two checkpoints give them the same meaning."""
    moves = [rule for rule in mapping.rules if isinstance(rule, DraftMove)]
    changed = [move.sources[0].name for move in moves if move.ops and move.sources[0].name == move.targets[0].name]
    if (ends.start, ends.end) != (HF, HF) or not changed:
        return []
    return [
        f"both sides have the names and shapes of {HF}, yet the values change in {summary(changed)}. If either is "
        "another layout, correct `from` or `to`"
    ]


def _trims(move: DraftMove) -> bool:
    ops = (*move.ops, *(op for end in move.targets for op in end.ops))
    return any(isinstance(op, Resize) and op.after < op.before for op in ops)


def _document(
    ends: DraftEnds, after: Checkpoint | None, mapping: _Mapping, numbering: Numbering, vocabulary: Vocabulary
) -> dict[str, Any]:
    before = ends.source
    writer = RuleWriter(vocabulary, commonest_dtype(before.tensors))
    rules = writer.entries(fold_rules(mapping.rules, numbering))
    if mapping.dropped:
        patterns = drop_patterns(mapping.dropped, before.tensors.keys() - set(mapping.dropped), numbering)
        why = "TODO: not found in the target" if mapping.todos else "the target does not hold it"
        rules.append({"drop": patterns if len(patterns) > 1 else patterns[0], "why": why})
    architectures = vocabulary.config.get("architectures")
    defaults: dict[str, Any] = {name: text for name, text in vocabulary.definitions.items() if name in str(rules)}
    if ends.borrows_config:  # The rules must also run without it.
        architectures, words = None, set(re.findall(r"\w+", str([rules, defaults])))
        used = {key: value for key, value in vocabulary.config.items() if key in words and not isinstance(value, dict)}
        defaults = {key: v if type(v) in (int, float) else json.dumps(v) for key, v in used.items()} | defaults
    document = {
        "format": RECIPE_FORMAT,
        "architectures": architectures if isinstance(architectures, list) else None,
        "from": ends.start,
        "to": ends.end,
        "files": "ranks" if after and after.rank_files else None,
        "defaults": defaults,
    }
    return {key: value for key, value in document.items() if value} | {"rules": rules}
