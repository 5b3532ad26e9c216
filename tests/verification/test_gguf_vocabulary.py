"""A GGUF's tokenizer against its source's. The sound files are the official converter's."""

import json
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from gguf_tools import official_file
from tokenizers import decoders

from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.verification.checks.vocabulary import judge_vocabulary
from weightsmith.verification.checks.vocabulary.engine import ENGINE
from weightsmith.verification.checks.vocabulary.probes import everyday_texts, rare_texts
from weightsmith.verification.checks.vocabulary.splitting import splitter_for
from weightsmith.verification.verdict import Outcome
from weightsmith.verification.waivers import Waivers

CASES = Path(__file__).parents[2] / "golden/gguf"
INPUTS = Path(__file__).with_name("vocabularies")
FILES = {"llama": "bf16", "gemma3": "q8_0", "qwen3-moe": "q8_0"}
TEMPLATE = "tokenizer.chat_template"
NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5


def full(key):
    return key if "." in key else f"tokenizer.ggml.{key}"


class Pair:
    """An official file and a copy of its source, to be changed."""

    def __init__(self, case, folder):
        self.file = open_checkpoint(official_file(case, FILES[case]) if case in FILES else CASES / "llama/bf16.gguf")
        self.keys = dict(self.file.metadata)
        if case not in FILES:
            recorded = json.loads((INPUTS / f"{case}.json").read_bytes())
            self.keys = {key: Entry(*entry) for key, entry in recorded.items()}
        self.case, self.source = case, shutil.copytree(CASES / case / "source", folder / "source")

    def __getitem__(self, key):
        return self.keys[full(key)].value

    def id(self, token):
        return self["tokens"].index(token)

    def set(self, key, value, kind=None):
        kinds = {bool: "bool", int: "u32", str: "string"}
        self.keys[full(key)] = Entry(kind or kinds.get(type(value)) or self.keys[full(key)].type, value)

    def drop(self, key):
        del self.keys[full(key)]

    def put(self, key, place, value):
        values = list(self[key])
        values[self.id(place) if isinstance(place, str) else place] = value
        self.set(key, values)

    def swap(self, key, a, b):
        first, second = self[key][a], self[key][b]
        self.put(key, a, second)
        self.put(key, b, first)

    def edit(self, name, **changes):
        path = self.source / name
        path.write_text(json.dumps((json.loads(path.read_bytes()) if path.exists() else {}) | changes))

    def part(self, name):
        return json.loads((self.source / "tokenizer.json").read_bytes())[name]

    def resave(self):
        (self.source / "tokenizer.model").unlink()
        shutil.copytree(INPUTS / f"resaved-{self.case}", self.source, dirs_exist_ok=True)

    def judged(self, alone=False):
        source = None if alone else open_checkpoint(self.source)
        return list(judge_vocabulary(replace(self.file, metadata=self.keys), source, False))

    def results(self, outcome, alone=False):
        return [result for result in self.judged(alone) if result.outcome is outcome]

    def faults(self, alone=False):
        results = self.judged(alone)
        assert Outcome.UNKNOWN not in {result.outcome for result in results}
        return {each.finding.key: each.finding.explanation for each in results if each.outcome is Outcome.DIFFERS}

    def remarks(self, outcome=Outcome.WARNING, alone=False):
        return "\n".join(result.reason for result in self.results(outcome, alone))


@pytest.fixture
def pair(tmp_path):
    return lambda case: Pair(case, tmp_path)


@pytest.mark.parametrize("case", [*FILES, "mixtral", "plamo2"])
def test_official_files_pass(pair, case):
    both = pair(case)
    assert both.faults() == both.faults(alone=True) == {}
    assert "vocabulary" in both.remarks(Outcome.UNCOMPARED, alone=True)


@pytest.mark.parametrize("case", ["gemma3", "mixtral"])
def test_a_source_that_was_saved_again_is_held_by_its_merges(pair, case):
    both = pair(case)
    both.resave()
    assert both.faults() == {}
    both.swap("scores", both.id("the"), both.id("\u2581\u2581"))
    assert list(both.faults()) == [full("scores")]
    both.set("scores", [-1000.0] * len(both["scores"]))
    assert list(both.faults()) == [full("scores")]


def test_a_tie_fails_only_if_it_changes_a_text(pair):
    both = pair("mixtral")
    both.resave()
    assert both["tokens"][259:262] == ["he", "\u2581\u2581", "the"]
    both.put("scores", 260, both["scores"][259])
    assert both.faults() == {}
    ties = range(259, 300)
    both.set("scores", [0.0 if i in ties else score for i, score in enumerate(both["scores"])])
    assert "has ties that cut" in both.faults()[full("scores")]


FAULTS = [
    ("llama", "tokens", lambda p: p.swap("tokens", 300, 301), "at id 300"),
    ("llama", "tokens", lambda p: p.put("tokens", 350, "<|tool|>") or p.put("token_type", 350, CONTROL), "none"),
    ("llama", "tokens", lambda p: p.put("tokens", "<think>", "[PAD346]"), "<think>"),
    ("llama", "tokens", lambda p: p.put("tokens", 351, "a"), "at both"),
    ("llama", "tokens", lambda p: p.set("tokens", p["tokens"][:-1]), "352 rows"),
    ("llama", "tokens", lambda p: p.put("tokens", 300, "\udcff\x1b"), "\\udcff"),
    ("llama", "tokens", lambda p: p.drop("tokens"), "missing"),
    ("mixtral", "tokens", lambda p: p.put("tokens", "\u2581\u2581", "  "), "\u2581"),
    ("llama", "token_type", lambda p: p.put("token_type", "<think>", CONTROL), "never printed"),
    ("llama", "token_type", lambda p: p.put("token_type", "<think>", NORMAL), "user-defined"),
    ("llama", "token_type", lambda p: p.put("token_type", "<|begin_of_text|>", USER_DEFINED), "control"),
    ("llama", "token_type", lambda p: p.put("token_type", 300, UNUSED), "unused"),
    ("llama", "token_type", lambda p: p.drop("token_type"), "missing"),
    ("llama", "token_type", lambda p: p.set("token_type", p["token_type"][:9]), "9 entries"),
    ("gemma3", "token_type", lambda p: p.put("token_type", "<start_of_turn>", NORMAL), "<start_of_turn>"),
    ("mixtral", "token_type", lambda p: p.put("token_type", "<0x0A>", NORMAL), "a byte"),
    ("plamo2", "token_type", lambda p: p.put("token_type", "<0x0A>", NORMAL), "cannot use"),
    ("llama", "merges", lambda p: p.swap("merges", 0, 5), "another order"),
    ("llama", "merges", lambda p: p.set("merges", p["merges"][:-1]), "lacks"),
    ("llama", "merges", lambda p: p.set("merges", [*p["merges"], "q q"]), '"q q"'),
    ("llama", "merges", lambda p: p.drop("merges"), "missing"),
    ("gemma3", "scores", lambda p: p.swap("scores", 270, 271), "ranks"),
    ("gemma3", "scores", lambda p: p.put("scores", 270, float("nan")), "no order"),
    ("gemma3", "scores", lambda p: p.drop("scores"), "missing"),
    ("gemma3", "scores", lambda p: p.set("scores", [int(each) for each in p["scores"]], "i32[]"), "i32[]"),
    ("plamo2", "scores", lambda p: p.set("scores", [each - 1 for each in p["scores"]]), "gives"),
    ("llama", "model", lambda p: p.set("model", "llama"), "byte-level BPE"),
    ("plamo2", "model", lambda p: p.set("model", "llama"), "tokenizer.jsonl"),
    ("llama", "model", lambda p: p.set("model", "none"), "has a tokenizer"),
    ("llama", "model", lambda p: p.set("model", "gpt3"), "refuses"),
    ("llama", "model", lambda p: p.drop("model"), "missing"),
    ("llama", "pre", lambda p: p.drop("pre"), 'takes "default"'),
    ("llama", "pre", lambda p: p.set("pre", "qwen2"), '"llama-bpe" splits as the source does'),
    ("llama", "pre", lambda p: p.set("pre", "llama-3"), "refuses"),
    ("qwen3-moe", "pre", lambda p: p.set("pre", "qwen35"), "splits"),
    ("llama", "add_bos_token", lambda p: p.set("add_bos_token", False), "a token before"),
    ("llama", "add_bos_token", lambda p: p.set("add_bos_token", 1, "u8"), "u8"),
    ("qwen3-moe", "add_bos_token", lambda p: p.set("add_bos_token", True), "no token before"),
    ("plamo2", "add_bos_token", lambda p: p.drop("add_bos_token"), "takes false"),
    ("gemma3", "add_eos_token", lambda p: p.set("add_eos_token", True), "after"),
    ("gemma3", "add_space_prefix", lambda p: p.drop("add_space_prefix"), "takes true"),
    ("mixtral", "add_space_prefix", lambda p: p.set("add_space_prefix", False), "puts a space"),
    ("llama", "bos_token_id", lambda p: p.drop("bos_token_id"), "takes 11"),
    ("llama", "bos_token_id", lambda p: p.set("bos_token_id", 999), "takes 11"),
    ("llama", "bos_token_id", lambda p: p.set("bos_token_id", p["bos_token_id"], "i32"), "i32"),
    ("qwen3-moe", "bos_token_id", lambda p: p.set("bos_token_id", 7), "<|im_start|>"),
    ("gemma3", "eos_token_id", lambda p: p.drop("eos_token_id"), "<bos>"),
    ("llama", "eos_token_id", lambda p: p.set("eos_token_id", p.id("<|end_of_text|>")), "<|eot_id|>"),
    ("llama", "eot_token_id", lambda p: p.set("eot_token_id", p.id("<think>")), "<think>"),
    ("llama", "fim_pad_token_id", lambda p: p.set("fim_pad_token_id", 20), "stops at"),
    ("llama", "eot_token_id", lambda p: p.edit("generation_config.json", eos_token_id=[344, 346]), "<think>"),
    ("llama", TEMPLATE, lambda p: p.drop(TEMPLATE), "missing"),
    ("llama", TEMPLATE, lambda p: p.set(TEMPLATE, p[TEMPLATE].replace(": ", ":")), "renders"),
    ("llama", f"{TEMPLATE}.tool_use", lambda p: p.set(f"{TEMPLATE}.tool_use", "x"), "has none"),
    ("mixtral", "general.name", lambda p: p.set("general.name", "My Phi3"), "<|endoftext|>"),
]


@pytest.mark.parametrize(("case", "key", "plant", "words"), FAULTS, ids=[f"{c}-{k}-{w}" for c, k, _, w in FAULTS])
def test_a_fault_names_its_key(pair, case, key, plant, words):
    both = pair(case)
    plant(both)
    [(named, explanation)] = both.faults().items()
    assert named == full(key) and explanation.startswith(named) and words in explanation
    assert not {"\x1b", "\n", "\udcff"} & set(explanation)


SPELLINGS = [
    ("llama", lambda p: p.set("pre", "falcon3")),
    ("qwen3-moe", lambda p: p.set("pre", "stablelm2")),
    ("llama", lambda p: p.drop("add_bos_token")),
    ("mixtral", lambda p: [p.drop(key) for key in ("add_bos_token", "bos_token_id", "eos_token_id", "pre")]),
    ("gemma3", lambda p: p.set("scores", [each * 2 - 5 for each in p["scores"]])),
    ("gemma3", lambda p: p.put("token_type", "<end_of_turn>", NORMAL)),
    ("mixtral", lambda p: p.put("token_type", "<unk>", CONTROL)),
    ("llama", lambda p: p.put("tokens", 351, "<dummy00001>")),
    ("llama", lambda p: p.set("merges", [*p["merges"], p["merges"][0]])),
    ("llama", lambda p: p.set(TEMPLATE, "{# a note #}" + p[TEMPLATE].replace("'", '"'))),
    ("llama", lambda p: p.edit("generation_config.json", eos_token_id=[344, p.id("<|end_of_text|>")])),
    ("llama", lambda p: p.edit("generation_config.json", eos_token_id=[344, 346]) or p.set("eom_token_id", 346)),
]


@pytest.mark.parametrize(("case", "respell"), SPELLINGS)
def test_another_spelling_passes(pair, case, respell):
    both = pair(case)
    respell(both)
    assert both.faults() == {}


def too_many_stops(both):
    both.edit("generation_config.json", eos_token_id=[344, 10, 20, 30, 40])
    both.set("eot_token_id", 10)
    both.set("eom_token_id", 20)


def with_template(template):
    return lambda both: both.set(TEMPLATE, template) or both.edit("tokenizer_config.json", chat_template=template)


@pytest.mark.parametrize(
    ("case", "change", "words"),
    [
        ("qwen3-moe", lambda p: None, "NFC"),
        ("plamo2", lambda p: None, "<|plamo:op|>"),
        ("plamo2", lambda p: None, "adds no BOS"),
        ("llama", too_many_stops, "no key can hold"),
        ("llama", lambda p: p.put("token_type", 351, USER_DEFINED), "padding"),
        ("llama", with_template("{{ bos_token }}hi"), "adds it too"),
        ("llama", with_template("{{ bos_token }}{{ bos_token }}"), "twice"),
        ("llama", lambda p: p.set(TEMPLATE, p[TEMPLATE] + "{{ '' }}"), "every trial"),
    ],
)
def test_warnings(pair, case, change, words):
    both = pair(case)
    change(both)
    assert both.faults() == {} and words in both.remarks()


def test_ignore_merges_counts_only_if_a_word_needs_it(pair):
    both = pair("llama")
    both.set("pre", "dbrx")
    model = both.part("model")
    both.edit("tokenizer.json", model=model | {"merges": []})
    both.set("merges", [])
    assert "ignore_merges" in both.faults()[full("pre")]
    both.edit(
        "tokenizer.json", model=model | {"merges": [], "vocab": {t: i for t, i in model["vocab"].items() if i < 256}}
    )
    assert full("pre") not in both.faults()


def test_rules_that_saving_drops_must_fit_the_vocabulary(pair):
    both = pair("qwen3-moe")
    both.set("pre", "smollm")
    plain = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    both.edit("tokenizer.json", pre_tokenizer=plain)
    both.edit("tokenizer_config.json", backend="tokenizers", tokenizer_class="GPT2Tokenizer")
    assert full("pre") in both.faults()
    model = both.part("model")
    vocab = {text: index for text, index in model["vocab"].items() if len(text) == 1}
    both.edit("tokenizer.json", model=model | {"vocab": vocab, "merges": []})
    assert full("pre") not in both.faults() and "when it saves" in both.remarks()


def test_a_name_that_strips_white_space(pair):
    both = pair("mixtral")
    both.put("tokens", 351, "<|endoftext|>")
    both.edit("added_tokens.json", **{"<|endoftext|>": 351})
    assert both.faults() == {}
    both.set("general.name", "phi-3-mini")
    assert "white space" in both.faults()["general.name"]


def test_the_end_of_a_message_does_not_stop_beside_return_and_call(pair):
    both = pair("llama")
    added = {"<|end|>": 349, "<|return|>": 350, "<|call|>": 351}
    both.edit("generation_config.json", eos_token_id=349)
    for count, (text, index) in enumerate(added.items(), 1):
        both.put("tokens", index, text)
        both.edit("added_tokens.json", **{text: index})
        assert both.faults() == {} and ("does not stop" in both.remarks()) == (count == 3)


def test_named_templates(pair):
    both = pair("llama")
    named = [{"name": "default", "template": both[TEMPLATE]}, {"name": "tool-use", "template": "x"}]
    both.edit("tokenizer_config.json", chat_template=named)
    assert list(both.faults()) == [f"{TEMPLATE}.tool_use"]
    both.set(f"{TEMPLATE}.tool_use", "x")
    assert both.faults() == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.set("pre", "kimi-k2"),
        lambda p: p.set("pre", "minicpm5"),
        lambda p: p.set("model", "t5"),
        lambda p: (p.source / "tokenizer.json").write_text("{"),
        lambda p: p.edit("tokenizer.json", pre_tokenizer={"type": "New"}),
    ],
)
def test_what_cannot_be_judged_is_no_pass(pair, change):
    both = pair("llama")
    change(both)
    assert both.results(Outcome.UNKNOWN) and not both.results(Outcome.DIFFERS)


def test_no_tokenizer_on_either_side(pair):
    both = pair("llama")
    (both.source / "tokenizer.json").unlink()
    assert both.faults() == {} and both.remarks(Outcome.UNCOMPARED)
    both.set("model", "none")
    assert both.faults() == {}
    both.drop("llama.vocab_size")
    assert list(both.faults()) == ["llama.vocab_size"]


def test_the_file_alone(pair):
    both = pair("llama")
    for key in ("pre", "eos_token_id"):
        both.drop(key)
        assert f"{full(key)} is missing" in both.remarks(alone=True)
    both.put("merges", 0, "q q")
    both.set(TEMPLATE, "{% if %}")
    assert set(both.faults(alone=True)) == {full("merges"), TEMPLATE}


def test_a_finding_names_the_file_and_is_waived_by_its_key(pair):
    both = pair("llama")
    both.set("pre", "qwen2")
    [result] = both.results(Outcome.DIFFERS)
    assert result.finding.tensor == "bf16.gguf" and Waivers.of(full("pre")).cover(result.finding)


def words_of(rules, texts):
    splitter, decoder = splitter_for(rules), decoders.ByteLevel()
    return [[decoder.decode([word]) for word, _ in splitter.pre_tokenize_str(text)] for text in texts]


def test_each_name_splits_as_the_engine_does():
    recorded = {name: each for each in json.loads((INPUTS / "splits.json").read_bytes()) for name in each["names"]}
    assert recorded.keys() == {name for rules in ENGINE.pre_tokenizers for name in rules.names}
    for name, real in recorded.items():
        rules = ENGINE.splitting(name)
        found = (words_of(rules, map("".join, real["words"])), rules.ignore_merges, rules.add_bos)
        assert found == (real["words"], real["ignore_merges"], real["add_bos"]), name


def test_the_probes_tell_all_rules_apart():
    texts = [*everyday_texts(), *rare_texts()[:400]]
    split = {tuple(rules.patterns): words_of(rules, texts) for rules in ENGINE.pre_tokenizers}
    assert [(a, b) for a, b in combinations(split, 2) if split[a] == split[b]] == []
