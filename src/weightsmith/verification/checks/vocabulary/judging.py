"""Which checks a file's tokenizer gets, and in what order."""

from collections.abc import Iterator

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.support.text import visible
from weightsmith.verification.checks.side.sides import uncompared, warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.alone import judge_alone, missing_bytes
from weightsmith.verification.checks.vocabulary.chat import compare_chat, doubled_bos_in_chat
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod
from weightsmith.verification.checks.vocabulary.framing import compare_framing
from weightsmith.verification.checks.vocabulary.merges import compare_merges
from weightsmith.verification.checks.vocabulary.refusals import refusals
from weightsmith.verification.checks.vocabulary.scores import compare_score_order, compare_score_values
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.source_files import has_tokenizer, read_source
from weightsmith.verification.checks.vocabulary.splitting import compare_splitting, judge_name
from weightsmith.verification.checks.vocabulary.stopping import compare_stopping
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown, undecided
from weightsmith.verification.checks.vocabulary.tokens import compare_tokens
from weightsmith.verification.evidence.side_files.loading import NotLoaded, has_own_tokenizer_code
from weightsmith.verification.verdict import Outcome, Result


def judge_vocabulary(file: Checkpoint, source: Checkpoint | None, trust_remote_code: bool) -> Iterator[Result]:
    if source and source.metadata:
        yield from _beside_another_file(StoredVocabulary(file), file, source)
        alone = judge_vocabulary(file, None, trust_remote_code)
        yield from (result for result in alone if result.outcome is not Outcome.UNCOMPARED)
        return
    stored = StoredVocabulary(file)
    source = source if source and has_tokenizer(source) else None
    model = stored.get(keys.MODEL)
    if refused := refusals(stored):
        yield from refused
    elif model in ENGINE.models:
        yield from _judge(stored, source, trust_remote_code)
    elif model in ENGINE.unmodelled_models:
        yield undecided(
            f"{keys.MODEL} is {shown(model)}, a kind of tokenizer that weightsmith cannot judge. "
            f"Compare {ENGINE.name}'s token ids with the source's yourself."
        )
    elif model not in ENGINE.no_tokenizer:
        yield stored.finding(keys.MODEL, f"is {shown(model)}, a name that {ENGINE.name} refuses")
    elif source:
        yield stored.finding(keys.MODEL, f"is {shown(model)}, where the source has a tokenizer")


def _beside_another_file(stored: StoredVocabulary, file: Checkpoint, source: Checkpoint) -> Iterator[Result]:
    """A quantiser copies these keys as they are."""
    for key in dict.fromkeys(key for each in (source, file) for key in each.metadata if key.startswith("tokenizer.")):
        if file.metadata.get(key) != source.metadata.get(key):
            yield stored.finding(key, f"differs from that of {source.location}")


def _judge(stored: StoredVocabulary, source: Checkpoint | None, trust_remote_code: bool) -> Iterator[Result]:
    if stored.model.method is EncodingMethod.BYTE_PAIRS:
        yield from judge_name(stored)
    if source is None:
        yield from judge_alone(stored)
    else:
        try:
            vocabulary = read_source(source, trust_remote_code)
        except NotLoaded as error:
            yield undecided(f"the source's tokenizer cannot be read, so the file's was not compared: {error}.")
        else:
            yield from _compare(stored, vocabulary, source)
        yield from compare_chat(stored, source)
    yield from missing_bytes(stored)
    yield from doubled_bos_in_chat(stored)


def _compare(stored: StoredVocabulary, vocabulary: SourceVocabulary, source: Checkpoint) -> Iterator[Result]:
    method = stored.model.method
    if method is not vocabulary.method:
        yield stored.finding(
            keys.MODEL, f"is {shown(stored.get(keys.MODEL))}, where the source has {vocabulary.description}"
        )
        return
    yield from compare_tokens(stored, vocabulary)
    if method is EncodingMethod.BYTE_PAIRS:
        yield from compare_merges(stored, vocabulary)
    elif method is EncodingMethod.SCORED_PAIRS:
        yield from compare_score_order(stored, vocabulary)
    else:
        yield from compare_score_values(stored, vocabulary)
    if stored.splitting:
        yield from compare_splitting(stored, stored.splitting, vocabulary)
    framing = list(compare_framing(stored, vocabulary, source))
    stopping = list(compare_stopping(stored, vocabulary, StatedTokens(source)))
    yield from _one_for_each_key([*stopping, *framing])
    for loss in dict.fromkeys(vocabulary.losses):
        yield warning(visible(f"the source's tokenizer {loss}, which {ENGINE.name} cannot: some texts get other ids."))
    if has_own_tokenizer_code(source):
        yield uncompared("what the code of the source's tokenizer does beyond its files")


def _one_for_each_key(results: list[Result]) -> Iterator[Result]:
    """A wrong EOS shows in several ways."""
    named = set()
    for result in results:
        if not result.finding or result.finding.key not in named:
            yield result
        named.add(result.finding and result.finding.key)
