"""Everything in a folder but its weights and its config."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.checkpoint.side_files import GENERATION_NAME, QUANTIZATION_NAMES, Purpose
from weightsmith.checkpoint.tokens import StatedTokens, token_warnings
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.doubled_bos import doubled_bos
from weightsmith.verification.checks.side.files import compare_files
from weightsmith.verification.checks.side.format_1 import compare_format_1
from weightsmith.verification.checks.side.generation import compare_generation
from weightsmith.verification.checks.side.processors import PROCESSOR_FILES, compare_processors
from weightsmith.verification.checks.side.refusals import unloadable_files, unreadable_files
from weightsmith.verification.checks.side.settings import compare_stated
from weightsmith.verification.checks.side.sides import Sides, differs, uncompared, warning
from weightsmith.verification.checks.side.stop_tokens import compare_stop_tokens
from weightsmith.verification.checks.side.tokenizer import compare_tokenizers
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.evidence.side_files.digests import digest_of
from weightsmith.verification.evidence.side_files.facts import SideFacts, stated_facts
from weightsmith.verification.evidence.side_files.templates import DEFAULT
from weightsmith.verification.verdict import Result


def check_side_files(comparison: Comparison) -> Iterator[Result]:
    checkpoint, facts = comparison.given.checkpoint, comparison.baseline.facts
    trust = comparison.loader.trust_remote_code
    if facts is None or facts.layout == GGUF:  # Such a source has no files, and its vocabulary is judged apart.
        yield from judge_side_files_alone(checkpoint, trust)
        return
    expected = facts.side
    if not comparison.given.reader.quantized and (facts.quantized or (facts.cast and facts.cast.dequantized)):
        files = expected.files and {n: d for n, d in expected.files.items() if n not in QUANTIZATION_NAMES}
        expected = structs.replace(expected, files=files)
    yield from judge_side_files(expected, json.loads(facts.config), checkpoint, trust, comparison.subject.stands_alone)


def judge_side_files(
    expected: SideFacts, config: Mapping[str, object], checkpoint: Checkpoint, trust: bool, stands_alone: bool = True
) -> Iterator[Result]:
    """`expected` and `config` are the source's."""
    found, unreadable = stated_facts(checkpoint), unreadable_files(checkpoint)
    inherited = {name for name in unreadable if _as_in_source(name, checkpoint, expected)}
    yield from _refusals(unreadable, inherited)
    refused = frozenset(unreadable) - inherited
    sides = Sides(
        expected=expected,
        expected_config=config,
        found=found,
        checkpoint=checkpoint,
        trust_remote_code=trust,
        refused=refused,
    )
    yield from compare_stop_tokens(sides)
    if not stands_alone and not found.named(Purpose.TOKENIZER):
        yield from _compare_a_part(sides)
    elif expected.files is None:
        yield from compare_format_1(sides)
    else:
        yield from compare_tokenizers(sides)
        yield from _compare_the_rest(sides)
    if expected.others:
        yield uncompared(f"the source's other files: {expected.others}")
    yield from _remarks(checkpoint, found)


def judge_side_files_alone(checkpoint: Checkpoint, trust: bool) -> Iterator[Result]:
    """An outside golden knows nothing of the source's files, so the folder's can only be tried."""
    found, flaws = stated_facts(checkpoint), unreadable_files(checkpoint)
    inherited = {name for name in checkpoint.side_files if _as_converted(name, checkpoint)}
    if not flaws:
        flaws = dict(unloadable_files(checkpoint, found, checkpoint.side_files.keys() - inherited, trust))
    yield from _refusals(flaws, inherited)
    if checkpoint.side_files:
        yield uncompared(f"the contents of {listing(sorted(checkpoint.side_files), 100)}")
    yield from _remarks(checkpoint, found)


def _compare_the_rest(sides: Sides) -> Iterator[Result]:
    yield from compare_generation(sides)
    yield from compare_processors(sides)
    for name, change in sides.changes(Purpose.SETTINGS).items():
        if name not in (GENERATION_NAME, *PROCESSOR_FILES):
            yield from compare_stated(sides, name, change)
    yield from compare_files(sides)


def _compare_a_part(sides: Sides) -> Iterator[Result]:
    """A draft head is served beside the main model, and needs none of its files. Those that it has must be right."""
    own = sides.checkpoint.side_files
    if sides.expected.files is not None:
        files = {name: digest for name, digest in sides.expected.files.items() if name in own}
        settings = {name: text for name, text in sides.expected.settings.items() if name in own}
        yield from _compare_the_rest(
            replace(sides, expected=structs.replace(sides.expected, files=files, settings=settings))
        )
    if sides.expected.files or sides.expected.tokenizer:
        yield uncompared("the tokenizer and the other side files that this part takes from the main model")


def _refusals(flaws: Mapping[str, str], inherited: set[str]) -> Iterator[Result]:
    for name, flaw in flaws.items():
        if name in inherited:
            yield warning(f"{name} {flaw}. The source's is the same.")
        else:
            yield differs(name, Mistake.UNLOADABLE, flaw)


def _as_in_source(name: str, checkpoint: Checkpoint, expected: SideFacts) -> bool:
    data = checkpoint.side_files[name].read()
    if expected.files is not None:
        return expected.files.get(name) == digest_of(data)
    return expected.tokenizer.get(name) == digest_of(data) or _as_converted(name, checkpoint)


def _as_converted(name: str, checkpoint: Checkpoint) -> bool:
    """A conversion copies side files, so a manifest's digests are also the source's."""
    manifest = checkpoint.manifest
    return manifest is not None and manifest.files.get(name) == digest_of(checkpoint.side_files[name].read())


def _remarks(checkpoint: Checkpoint, found: SideFacts) -> Iterator[Result]:
    tokens = StatedTokens(checkpoint)
    yield from map(warning, (*token_warnings(checkpoint, tokens), *doubled_bos(tokens, found.templates.get(DEFAULT))))
    if found.others:
        yield uncompared(f"the folder's other files: {found.others}")
