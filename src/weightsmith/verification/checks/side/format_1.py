"""Against a golden of format 1, which has digests of the tokenizer's files and one template, and the stop tokens."""

from collections.abc import Iterator

from weightsmith.checkpoint.side_files import GENERATION_NAME, TEMPLATE_NAMES, TOKENIZER_FILE, TOKENIZER_SETTINGS_NAME
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.sides import ADDED, CHANGED, MISSING, Sides, differs, uncompared
from weightsmith.verification.checks.side.stop_tokens import other_stop_tokens, same_stop_tokens
from weightsmith.verification.evidence.side_files.digests import digest_of, value_digest
from weightsmith.verification.verdict import Result

_JINJA, _JSON = TEMPLATE_NAMES


def compare_format_1(sides: Sides) -> Iterator[Result]:
    expected, found, files = sides.expected, sides.found, sides.checkpoint.side_files
    was, now = (facts.stop_ids.get(GENERATION_NAME, []) for facts in (expected, found))
    # Where it gives none, the config's count.
    if was != now and not (same_stop_tokens(sides) and (not now or set(now) >= set(was))):
        yield other_stop_tokens(GENERATION_NAME, "eos_token_id", was, now)
    digests = {name: value_digest(name, file.read()) for name, file in files.items() if TOKENIZER_FILE.fullmatch(name)}
    for name in sorted({*expected.tokenizer, *digests} - sides.refused):
        if expected.tokenizer.get(name) != digests.get(name):
            change = MISSING if name not in digests else ADDED if name not in expected.tokenizer else CHANGED
            yield differs(name, Mistake.TOKENIZER, change)
    templates = _templates(sides)
    yield from _compare_templates(expected.template, templates)
    unknown = [name for name in files if name not in digests and name not in templates]
    yield uncompared(
        f"{listing(unknown) + ' (but for stop tokens), and ' if unknown else ''}any side file that was lost other "
        "than the tokenizer's: the golden is of format 1, so record it again"
    )
    if len(templates) > 1:
        yield uncompared("all but one of the chat templates: the golden is of format 1, so record it again")


def _templates(sides: Sides) -> dict[str, str]:
    """The digest of the tokenizer's template, and then of the processor's, by file."""
    tokens, found = StatedTokens(sides.checkpoint), {}
    if file := sides.checkpoint.side_files.get(_JINJA):
        found[_JINJA] = digest_of(file.read().replace(b"\r\n", b"\n"))
    for name in (_JSON,) if found else (TOKENIZER_SETTINGS_NAME, _JSON):
        if text := tokens.object_in(name).get("chat_template"):
            found[name] = digest_of(text)
    return found


def _compare_templates(expected: tuple[str, str] | None, found: dict[str, str]) -> Iterator[Result]:
    """The golden has the first of the source's .jinja, .json and config, and knows nothing of those after it."""
    if expected is None:
        added = (name for name, digest in found.items() if digest != digest_of(b""))
        yield from (differs(name, Mistake.CHAT_TEMPLATE, "adds a chat template", "chat_template") for name in added)
        return
    home, digest = expected
    unknown = {_JINJA: _JSON, _JSON: TOKENIZER_SETTINGS_NAME}.get(home)
    known = {name: own for name, own in found.items() if name != unknown or len(found) == 1}
    if not known or (home != _JSON and known.keys() == {_JSON}):
        yield differs(home, Mistake.CHAT_TEMPLATE, "has lost the source's chat template", "chat_template")
    for name in (name for name, own in known.items() if own != digest):
        yield differs(name, Mistake.CHAT_TEMPLATE, "has another chat template than the source", "chat_template")
