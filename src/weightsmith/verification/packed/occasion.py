"""When a quantised folder is held to the rule, and when to its source's very codes."""

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.packing.modules import find_packing
from weightsmith.checkpoint.packing.scheme import Scheme
from weightsmith.checkpoint.quantization import SCHEME_KEY
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.subject import Subject


def is_quantized(subject: Subject) -> bool:
    return isinstance(subject.checkpoint, Unpacked) or bool(subject.reader.quantized)


def is_quantized_anew(subject: Subject, source: Subject | None, recorded: Config | None) -> bool:
    """For a quantised subject. `recorded` is the config in our golden; an engine's is taken to be the folder's own."""
    if source is None:
        return recorded is not None and not recorded.values.get(SCHEME_KEY) and not _stated_elsewhere(subject)
    if not is_quantized(source):
        return True
    if subject.reader.quantized and source.reader.quantized:
        ours, theirs = ({found.scheme for found in each.reader.quantized.values()} for each in (subject, source))
        return ours.isdisjoint(theirs) and not subject.checkpoint.rank_files
    return not subject.checkpoint.rank_files and _kinds(subject).isdisjoint(_kinds(source))


def _stated_elsewhere(subject: Subject) -> bool:
    """A golden of a source that states its scheme in a file of its own has a plain config too."""
    manifest = subject.checkpoint.manifest
    return manifest is not None and not subject.checkpoint.config.values.get(SCHEME_KEY)


def _kinds(subject: Subject) -> set[tuple[object, ...]]:
    checkpoint = subject.checkpoint
    packing = checkpoint.packing if isinstance(checkpoint, Unpacked) else find_packing(checkpoint)
    schemes: set[Scheme] = {module.scheme for module in packing.modules.values()} if packing else set()
    return {(scheme.form, scheme.bits, scheme.group, scheme.height) for scheme in schemes}
