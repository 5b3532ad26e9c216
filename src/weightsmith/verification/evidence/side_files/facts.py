"""What a golden keeps of its source's side files."""

import json
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import MANIFEST_NAME
from weightsmith.checkpoint.side_files import Purpose, purpose_of
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.support.text import listing, visible
from weightsmith.verification.evidence.side_files.digests import as_text, digest_of, file_digest, value_digest
from weightsmith.verification.evidence.side_files.loading import NotLoaded, has_own_tokenizer_code
from weightsmith.verification.evidence.side_files.templates import processor_template, stated_templates
from weightsmith.verification.evidence.side_files.tokenizer import TokenizerFacts, read_tokenizer

_CHOOSING_A_TOKENIZER = ("model_type", "model_name", "tokenizer_class", "transformers_version")
_MOST_OTHERS = 100


class SideFacts(msgspec.Struct, frozen=True, omit_defaults=True):
    """A golden of format 1 has only the first three fields."""

    tokenizer: dict[str, str] = {}
    """For each file of a tokenizer that was not loaded, a digest of its value."""
    template: tuple[str, str] | None = None
    """In format 1 only: the file that holds the chat template, and the template's digest."""
    stop_ids: dict[str, list[int]] = {}
    """By the file that lists them."""
    files: dict[str, str] | None = None
    """A digest of each file that `convert` would carry."""
    others: str = ""
    """A listing of the remaining files."""
    settings: dict[str, str] = {}
    """The JSON in each file of settings."""
    templates: dict[str, str] = {}
    """By name."""
    processor_template: tuple[str, str] | None = None
    tokenizer_inputs: str = ""
    """A digest of all that loading the tokenizer reads. Equal ones spare the loading."""
    loaded: TokenizerFacts | None = None
    why_not_loaded: str = ""

    def named(self, purpose: Purpose) -> list[str]:
        """A container may add files of its own, which count as data."""
        return [name for name in self.files or () if (purpose_of(name) or Purpose.DATA) is purpose]


def side_facts(checkpoint: Checkpoint, trust_remote_code: bool = False, beside: Checkpoint | None = None) -> SideFacts:
    """With `beside`, the facts serve only to judge that folder, and a tokenizer that it shares is not loaded."""
    facts = stated_facts(checkpoint)
    names = facts.named(Purpose.TOKENIZER)
    if not names or (beside and stated_facts(beside).tokenizer_inputs == facts.tokenizer_inputs):
        return facts
    try:
        reading = read_tokenizer(checkpoint, trust_remote_code)
    except NotLoaded as error:
        values = {name: value_digest(name, checkpoint.side_files[name].read()) for name in names}
        return replace(facts, tokenizer=values, why_not_loaded=visible(str(error)))
    return replace(facts, loaded=reading.facts(), templates=reading.templates)


def stated_facts(checkpoint: Checkpoint) -> SideFacts:
    """All that can be had without transformers."""
    files, settings = {}, {}
    for name, file in checkpoint.side_files.items():
        files[name] = file_digest(name, data := file.read())
        if purpose_of(name) is Purpose.SETTINGS:
            with suppress(ValueError, RecursionError):
                settings[name] = as_text(json.loads(data.decode()))
    others, own_code = _others(checkpoint), has_own_tokenizer_code(checkpoint)
    read = (Purpose.TOKENIZER, Purpose.TEMPLATE, *((Purpose.CODE, Purpose.DATA) if own_code else ()))
    inputs = [
        {name: digest for name, digest in files.items() if purpose_of(name) in read},
        [checkpoint.config.raw.get(key) for key in _CHOOSING_A_TOKENIZER],
        others if own_code else None,  # Its code may open any file.
    ]
    return SideFacts(
        stop_ids=StatedTokens(checkpoint).stop_ids,
        files=files,
        others=visible(listing(others, _MOST_OTHERS)),
        settings=settings,
        templates=stated_templates(checkpoint),
        processor_template=processor_template(checkpoint),
        tokenizer_inputs=digest_of(inputs),
    )


def _others(checkpoint: Checkpoint) -> list[str]:
    """A subfolder of which nothing is used counts as one."""
    used = {CONFIG_NAME, MANIFEST_NAME, *checkpoint.side_files}
    own = (path for path in checkpoint.weight_files if path.is_relative_to(checkpoint.folder))  # Not a base's.
    used |= {path.relative_to(checkpoint.folder).as_posix() for path in own}
    folders = {name.partition("/")[0] for name in used}
    left = [name.partition("/") for name in checkpoint.names if name not in used]
    return list(dict.fromkeys(head + slash + (rest if head in folders else "") for head, slash, rest in left))
