"""The tokenizer: by what it does once loaded, or else by its files."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.side_files import SPECIAL_TOKENS_NAME, TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME, Purpose
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.sides import (
    ADDED,
    CHANGED,
    MISSING,
    Sides,
    contrast,
    differs,
    uncompared,
    warning,
)
from weightsmith.verification.checks.side.templates import compare_templates
from weightsmith.verification.evidence.side_files.digests import value_digest
from weightsmith.verification.evidence.side_files.loading import NotLoaded
from weightsmith.verification.evidence.side_files.tables import Entries, TableSketch
from weightsmith.verification.evidence.side_files.tokenizer import (
    TokenizerFacts,
    TokenizerReading,
    TokenizerTraits,
    read_tokenizer,
)
from weightsmith.verification.verdict import Result

_MAIN = (TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME)
_TOKEN_LISTS = (SPECIAL_TOKENS_NAME, "added_tokens.json")
_OLDER_VOCABULARY = re.compile(r"vocab\.(json|txt)|merges\.txt|[^/]*\.model")
"""Saving a tokenizer folds these and the token lists into the two main files."""
_TABLES = {
    "vocab": ("tokens in its vocabulary", "the id {}"),
    "added_tokens": ("added tokens", "the added token {}"),
    "merges": ("merges", "the merge of rank {}"),
    "scores": ("scores", "the score of the id {}"),
}
# Where each kind of difference most likely comes from. The first of these files that has changed is named.
_BY_TABLES = ("tokenizer.json", "vocab", "merges", "added_tokens", "tokenizer_config")
_BY_ADDED = ("added_tokens", "tokenizer.json", "special_tokens_map", "tokenizer_config")
_BY_SPECIAL = ("special_tokens_map", "tokenizer_config")
_BY_OPTIONS = ("tokenizer_config",)


class _Difference(NamedTuple):
    key: str
    explanation: str
    origins: tuple[str, ...] = _BY_TABLES


def compare_tokenizers(sides: Sides) -> Iterator[Result]:
    """Also the chat templates, as loading decides which those are."""
    expected, templates = sides.expected.loaded, sides.found.templates
    if sides.expected.tokenizer_inputs == sides.found.tokenizer_inputs:
        templates = sides.expected.templates
    elif expected is None:
        yield from _by_bytes(sides, "source", sides.expected.why_not_loaded)
    elif expected.traits.own_code and not sides.trust_remote_code:
        yield from _by_bytes(sides, "source", "it has its own code, which runs only with --trust-remote-code")
    else:
        try:
            found = read_tokenizer(sides.checkpoint, sides.trust_remote_code, [p.text for p in expected.traits.probes])
        except NotLoaded as error:
            yield from _by_bytes(sides, "folder", str(error)) if error.our_limit else _unloadable(sides, str(error))
        else:
            templates = found.templates
            yield from _by_meaning(sides, expected, found)
    yield from compare_templates(sides, templates)


def _by_bytes(sides: Sides, whose: str, reason: str) -> Iterator[Result]:
    files, values = sides.checkpoint.side_files, sides.expected.tokenizer
    for name, change in sides.changes(Purpose.TOKENIZER).items():
        if change != CHANGED or values.get(name) != value_digest(name, files[name].read()):
            how = "; the tokenizer could not be loaded, so its files were compared" if reason else ""
            yield differs(name, Mistake.TOKENIZER, change + how)
    if reason:
        yield warning(f"the tokenizer was compared by its files, as the {whose}'s cannot be loaded here ({reason}).")


def _unloadable(sides: Sides, reason: str) -> Iterator[Result]:
    changes = sides.changes(Purpose.TOKENIZER)
    if lost := [name for name in _MAIN if changes.get(name) == MISSING]:
        yield from (differs(name, Mistake.TOKENIZER, MISSING) for name in lost)
    elif sides.refused.isdisjoint([*sides.found.named(Purpose.TOKENIZER), *sides.found.named(Purpose.TEMPLATE)]):
        explanation = f"leaves a tokenizer that does not load, as the source's does ({reason})"
        yield differs(_blamed(changes, _BY_TABLES), Mistake.UNLOADABLE, explanation)
    yield uncompared("the tokenizer, which does not load")


def _by_meaning(sides: Sides, expected: TokenizerFacts, found: TokenizerReading) -> Iterator[Result]:
    changes, was, now = sides.changes(Purpose.TOKENIZER), expected.traits, found.traits
    lost = [name for name in _MAIN if changes.get(name) == MISSING]
    yield from (differs(name, Mistake.TOKENIZER, MISSING) for name in lost)
    differences = [*_in_settings(was, now), *_in_tables(expected.tables, found.tables), *_in_behaviour(was, now)]
    named = {*lost}
    for key, explanation, origins in differences:
        named.add(name := _blamed(changes, origins))
        if name not in lost:
            yield differs(name, Mistake.TOKENIZER, explanation, key)
    for name, change in changes.items():
        if name not in named and name not in _MAIN:
            yield from _without_effect(name, change, sides, readable_rules=bool(now.rules))
    if differences:
        return
    if was.class_name != now.class_name:
        yield warning(f"the tokenizer works as the source's {was.class_name} does, but loads as {now.class_name}.")
    for place, digest in now.stated.items():
        if digest not in (was.stated.get(place, digest), found.in_effect.get(place)):
            yield warning(f"{place} has changed. The tokenizer encodes as before, but another loader may read it.")


def _without_effect(name: str, change: str, sides: Sides, readable_rules: bool) -> Iterator[Result]:
    """For a lesser file that has changed, and to which no difference was traced."""
    older = bool(_OLDER_VOCABULARY.fullmatch(name))
    if change == MISSING:
        if TOKENIZER_NAME not in sides.checkpoint.side_files and name not in _TOKEN_LISTS:
            yield differs(name, Mistake.TOKENIZER, change)
        elif not older and name not in _TOKEN_LISTS:
            yield warning(f"{name} is missing. transformers drops it on saving, but another loader may need it.")
    elif (
        name in _TOKEN_LISTS or name.startswith("vocab.") or (older and readable_rules and _is_rewritten(name, change))
    ):
        yield warning(f"{name} {change}. That changes nothing in transformers, but may in another loader.")
    else:
        yield differs(name, Mistake.TOKENIZER, f"{change}, and a loader may read it")


def _is_rewritten(name: str, change: str) -> bool:
    """Saving may add a SentencePiece model, or respell a text file. It never alters the former."""
    return change == ADDED or not name.endswith(".model")


def _blamed(changes: Mapping[str, str], origins: tuple[str, ...]) -> str:
    def rank(name: str) -> tuple[bool, int]:
        place = next((place for place, start in enumerate(origins) if name.startswith(start)), len(origins))
        return changes[name] == MISSING and name not in _MAIN, place

    return min(changes, key=rank, default=CONFIG_NAME)


def _in_settings(was: TokenizerTraits, now: TokenizerTraits) -> Iterator[_Difference]:
    shared = was.options.keys() & now.options.keys()  # The rest belong to one class, or to one release.
    for expected, found, keys, origins in (
        (was.special, now.special, {*was.special, *now.special}, _BY_SPECIAL),
        (was.options, now.options, shared, _BY_OPTIONS),
        (was.rules, now.rules, {*was.rules, *now.rules}, _BY_TABLES),
    ):
        for key in sorted(keys):
            if (value := json.loads(found.get(key, "null"))) != (wanted := json.loads(expected.get(key, "null"))):
                yield _Difference(key, f"gives {key} as {contrast(value, wanted)}", origins)
    if was.class_name != now.class_name and not (was.rules and now.rules and was.own_code == now.own_code):
        explanation = f"gives tokenizer_class as {contrast(now.class_name, was.class_name)}"
        yield _Difference("tokenizer_class", explanation, _BY_OPTIONS)


def _in_tables(expected: Mapping[str, TableSketch], found: Mapping[str, Entries]) -> Iterator[_Difference]:
    for key, (plural, one) in _TABLES.items():
        sketch, entries = expected.get(key), found[key]
        if sketch is None or sketch.matches(entries):
            continue
        explanation = f"has {len(entries)} {plural}, where the source has {sketch.count}"
        if len(entries) == sketch.count:
            explanation = f"has other {plural} than the source"
        if example := sketch.example(entries):
            wanted = example.expected or ("none" if example.was_absent else "another")
            explanation += f": {one.format(example.place)} is {entries.get(example.place, 'absent')}"
            explanation += f", and the source has {wanted}"
        yield _Difference(key, explanation, _BY_ADDED if key == "added_tokens" else _BY_TABLES)


def _in_behaviour(was: TokenizerTraits, now: TokenizerTraits) -> Iterator[_Difference]:
    """One example of each. Where the ids differ, that their decoding does is no news."""
    pairs = list(zip(was.probes, now.probes, strict=True))
    encoded = [(repr(a.text), b.ids, a.ids) for a, b in pairs if a.ids != b.ids]
    encoded += [("a pair of texts", now.pair, was.pair)] * (now.pair != was.pair)
    decoded = [(repr(a.text), b.decoded, a.decoded) for a, b in pairs if a.ids == b.ids and a.decoded != b.decoded]
    for key, verb, examples in (("input_ids", "encodes", encoded), ("decoding", "decodes the ids of", decoded)):
        for text, value, wanted in examples[:1]:
            yield _Difference(key, f"{verb} {text} as {contrast(json.loads(value), json.loads(wanted))}")
