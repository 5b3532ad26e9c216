"""The rules that `tokenizer.ggml.pre` stands for, held to the source's by what they do."""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace
from tokenizers import Regex, decoders, models, pre_tokenizers

from weightsmith.verification.checks.side.sides import warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, NamedSplitting
from weightsmith.verification.checks.vocabulary.probes import everyday_texts, rare_texts
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.source_files import rules_only, steps_of
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, shown, undecided
from weightsmith.verification.verdict import Result

_MOST_TOKENS_TRIED = 2000


def judge_name(stored: StoredVocabulary) -> Iterator[Result]:
    if stored.pre in ENGINE.unmodelled_pre_tokenizers:
        yield undecided(
            f"{keys.PRE} is {shown(stored.pre)}, whose splitting rules weightsmith does not have. "
            f"Compare {ENGINE.name}'s token ids with the source's yourself."
        )
    elif stored.splitting is None:
        yield stored.finding(keys.PRE, f"is {shown(stored.pre)}, a name that {ENGINE.name} refuses")


def compare_splitting(stored: StoredVocabulary, rules: NamedSplitting, source: SourceVocabulary) -> Iterator[Result]:
    """A small difference is a warning if no name would do better."""
    trial, says = SplittingTrial(source), stored.says(keys.PRE, stored.pre)
    if texts := list(trial.split_otherwise(rules)):
        text = next((each for each in texts if trial.changes_ids(rules, each)), texts[0])
        found, expected = (_readable(_words(splitter, text)) for splitter in (splitter_for(rules), trial.splitter))
        flaw = f"splits {shown(text)} into {shown(found)}, where the source gives {shown(expected)}"
        if trial.lost_in_saving(rules):
            yield warning(
                f"{keys.PRE} {says}, which {flaw}. The vocabulary fits the file's rules, and transformers 5 drops "
                f"those when it saves a {source.saved_by}."
            )
            return
    elif rules.ignore_merges != source.ignore_merges and trial.unmerged_word:
        ways = ("builds", "by merges", "takes it whole") if source.ignore_merges else ("takes", "whole", "merges it")
        flaw = f"{ways[0]} the word {shown(trial.unmerged_word)} {ways[1]}, where the source {ways[2]} (ignore_merges)"
    else:
        if rules.flaw:
            yield warning(
                f"{keys.PRE} has the source's rules, but {ENGINE.name} {rules.flaw}: some texts get other ids."
            )
        return
    alike = [each for each in ENGINE.pre_tokenizers if next(trial.split_otherwise(each), None) is None]
    right = [each for each in alike if each.ignore_merges == source.ignore_merges or not trial.unmerged_word]
    if better := right or (alike if texts else []):
        yield stored.finding(keys.PRE, f"{says}, which {flaw}; {shown(better[0].names[0])} splits as the source does")
    elif set(texts) & set(trial.everyday):
        yield stored.finding(keys.PRE, f"{says}, which {flaw}; no name that is known here has the source's rules")
    else:
        yield warning(f"{keys.PRE} {says}, which {flaw}. No name that is known here has the source's rules.")


class SplittingTrial:
    def __init__(self, source: SourceVocabulary) -> None:
        self._source = source
        # A space before the text is reported with the other things that no key can express.
        steps = [{**step, "add_prefix_space": False} for step in steps_of(source.pre_tokenizer)]
        self.splitter = rules_only(pre_tokenizer={"type": "Sequence", "pretokenizers": steps}).pre_tokenizer
        self.everyday = everyday_texts()
        tokens = islice(source.texts.values(), 0, None, len(source.texts) // _MOST_TOKENS_TRIED + 1)
        mentioned = [json.dumps(step.get("pattern"), ensure_ascii=False) for step in steps]
        texts = [*self.everyday, *rare_texts(), *_readable(list(tokens)), *mentioned]
        self._expected = {text: _words(self.splitter, text) for text in texts}

    def split_otherwise(self, rules: NamedSplitting) -> Iterator[str]:
        splitter = splitter_for(rules)
        return (text for text, words in self._expected.items() if _words(splitter, text) != words)

    def changes_ids(self, rules: NamedSplitting, text: str) -> bool:
        found = [
            piece for word in _words(splitter_for(rules), text) for piece in self._pieces(word, rules.ignore_merges)
        ]
        whole = self._source.ignore_merges
        return found != [piece for word in self._expected[text] for piece in self._pieces(word, whole)]

    def lost_in_saving(self, rules: NamedSplitting) -> bool:
        """Whether the source has what saving leaves of these rules, and none of its tokens crosses their cuts."""
        if rules.lost_by is None or rules.lost_by != self._source.saved_by or self._source.ignore_merges:
            return False
        if next(self.split_otherwise(replace(rules, patterns=rules.patterns[-1:])), None) is not None:
            return False
        splitter, tokens = splitter_for(rules), _readable(list(self._source.texts.values()))
        return all(len(_words(splitter, text)) <= len(_words(self.splitter, text)) for text in tokens)

    @cached_property
    def unmerged_word(self) -> str | None:
        """A token that can be a word of its own, and that the merges do not build."""
        for index, token in self._source.texts.items():
            if index not in self._source.types and len(self._merging.tokenize(token)) > 1:
                [text] = _readable([token])
                if _words(self.splitter, text) == [token]:
                    return text
        return None

    def _pieces(self, word: str, ignore_merges: bool) -> list[str]:
        if ignore_merges and self._merging.token_to_id(word) is not None:
            return [word]
        return [token.value for token in self._merging.tokenize(word)]

    @cached_property
    def _merging(self) -> Any:
        ids = {text: index for index, text in self._source.texts.items()}
        merges = [(a, b) for a, b in self._source.merges or () if a in ids and b in ids and a + b in ids]
        return models.BPE(ids, merges, cache_capacity=0)


def splitter_for(rules: NamedSplitting) -> Any:
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rules.patterns]
    return pre_tokenizers.Sequence([*cuts, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _words(splitter: Any, text: str) -> list[str]:
    return [word for word, _ in splitter.pre_tokenize_str(text)]


def _readable(words: list[str]) -> list[str]:
    decoder = decoders.ByteLevel()
    return [decoder.decode([word]) for word in words]
