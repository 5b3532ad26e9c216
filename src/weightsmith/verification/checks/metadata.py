"""What only a file with keys of its own can get wrong, whatever it is compared with."""

from collections.abc import Iterator
from contextlib import suppress

from weightsmith.reference.codecs.ggml import DecodedStore, stored_type
from weightsmith.reference.layouts.gguf.settings.keys import UnusableKey
from weightsmith.reference.layouts.gguf.settings.reading import read_keys, unread_keys
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.folding import summary
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_keys(comparison: Comparison) -> Iterator[Result]:
    checkpoint, named = comparison.given.checkpoint, {finding.key for finding in comparison.config_changes}
    with suppress(UnusableKey):  # It was reported on opening.
        keys = read_keys(checkpoint, checkpoint.config)
        for problem in dict.fromkeys(keys.problems):
            if problem.key not in named or problem.mistake is Mistake.UNLOADABLE:
                finding = Finding(problem.tensor, problem.mistake, problem.explanation, key=problem.key)
                yield Result(Aspect.CONFIG, Outcome.DIFFERS, finding)
        yield from (Result(Aspect.CONFIG, Outcome.WARNING, reason=warning) for warning in keys.warnings)
        if unread := unread_keys(keys):
            reason = f"{summary(unread)}, which llama.cpp is not known to read for {keys.architecture}"
            yield Result(Aspect.CONFIG, Outcome.UNCOMPARED, reason=reason)


def check_float32(comparison: Comparison) -> Iterator[Result]:
    """A block type is read as float32, which hides it from the check of the structure."""
    subject = comparison.subject
    for stored in subject.binding.tensors():
        tensor = subject.checkpoint.tensors.get(stored.name)
        if stored.float32 == "required" and tensor and isinstance(tensor.store, DecodedStore):
            finding = Finding(
                stored.name, Mistake.NARROWED, f"is {stored_type(tensor)}; the engine needs it in float32"
            )
            yield Result(Aspect.STRUCTURE, Outcome.DIFFERS, finding, stored.parts)
