"""The stop tokens, the tokenizer and the chat template."""

from collections.abc import Iterator

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.evidence.side_files import SideFacts, side_facts, side_findings
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_side_files(comparison: Comparison) -> Iterator[Result]:
    if comparison.baseline.facts is None:
        return
    wanted, found = comparison.baseline.facts.side, side_facts(comparison.given.checkpoint)
    if not comparison.subject.stands_alone and not found.tokenizer:  # It may rely on the main model's files.
        wanted = SideFacts({}, None, {CONFIG_NAME: wanted.stop_ids.get(CONFIG_NAME, [])})
    yield from (Result(Aspect.SIDE_FILES, Outcome.DIFFERS, finding) for finding in side_findings(wanted, found))
