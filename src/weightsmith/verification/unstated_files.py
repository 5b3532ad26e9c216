"""The side files that a release needs and a trainer does not save. An export has them from elsewhere."""

import json
from dataclasses import replace

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import CONSOLIDATED
from weightsmith.checkpoint.side_files import GENERATION_NAME, TOKENIZER_NAME, Purpose, is_vocabulary, purpose_of
from weightsmith.checkpoint.tokens import ids_in
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.refusals import unloadable_files, unreadable_files
from weightsmith.verification.evidence.side_files.facts import stated_facts


def with_the_copys_files(source: Checkpoint, copy: Checkpoint) -> Checkpoint:
    """A broken file is never taken, since a flaw that the source shares is only a warning."""
    files, added = dict(source.side_files), copy.side_files.keys() - source.side_files.keys()
    if not added or unreadable_files(copy):
        return source
    taken, replaced = set[str](), set[str]()
    # A maker's own vocabulary has no special tokens, so a conversion of it is never equal to it.
    is_converted = source.own_layout == CONSOLIDATED and TOKENIZER_NAME in added
    if is_converted or not any(map(is_vocabulary, files)):
        taken = {name for name in added if purpose_of(name) in (Purpose.TOKENIZER, Purpose.TEMPLATE)}
        replaced = {name for name in files if is_vocabulary(name) and name not in copy.side_files}
    if GENERATION_NAME in added and _keeps_the_stop_tokens(source, copy):
        taken.add(GENERATION_NAME)
    if not taken or any(unloadable_files(copy, stated_facts(copy), taken, False)):
        return source
    files = {name: file for name, file in files.items() if name not in replaced}
    files |= {name: copy.side_files[name] for name in taken}
    warning = (
        f"the trainer saved no {listing(sorted(taken))}, so the folder's own went unchecked. To compare them, give "
        "the original model's folder or hub id as --source-config."
    )
    return replace(source, side_files=files, warnings=(*source.warnings, warning))


def _keeps_the_stop_tokens(source: Checkpoint, copy: Checkpoint) -> bool:
    stops = json.loads(copy.side_files[GENERATION_NAME].read()).get("eos_token_id")
    return set(ids_in(source.config.values.readable().get("eos_token_id"))) <= set(ids_in(stops))
