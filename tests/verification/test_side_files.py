import json
import shutil
from functools import partial
from random import Random

import msgspec
import pytest
import torch
import transformers
from folder_tools import config_of, variant
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from weightsmith import convert, verify
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.tokens import token_warnings
from weightsmith.gate.faults.kinds import FAULTS
from weightsmith.gate.faults.specimen import NotApplicable, Specimen
from weightsmith.verification.checks.side_files import judge_side_files, judge_side_files_alone
from weightsmith.verification.evidence.side_files import SideFacts, side_facts
from weightsmith.verification.evidence.side_files.tables import TableSketch
from weightsmith.verification.record import record_golden
from weightsmith.verification.verdict import Outcome

TOKENIZER, SETTINGS, GENERATION = "tokenizer.json", "tokenizer_config.json", "generation_config.json"
JINJA, PREPROCESSOR = "chat_template.jinja", "preprocessor_config.json"
TEMPLATE = (
    "{{ strftime_now('%d %b %Y %S') }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if tools %}{{ tools | tojson }}{% endif %}{% if add_generation_prompt %}assistant:{% endif %}"
)
SOUND = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 16000, "do_normalize": True}


def tokenizer_json(bos_count=0):
    pieces = ["<unk>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())[:240], "ll", "zq"]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("l", "l"), ("z", "q")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(pieces[:3])
    if bos_count:
        core.post_processor = processors.TemplateProcessing("<s> " * bos_count + "$A", special_tokens=[("<s>", 1)])
    return json.loads(core.to_str())


SPECIAL = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
FILES = {
    "config.json": {"model_type": "llama", "vocab_size": 256, "bos_token_id": 1, "eos_token_id": 2},
    TOKENIZER: tokenizer_json(),
    SETTINGS: {"tokenizer_class": "PreTrainedTokenizerFast", "padding_side": "left", "chat_template": TEMPLATE}
    | SPECIAL,
    GENERATION: {"eos_token_id": [2, 7], "do_sample": True, "temperature": 0.6},
    PREPROCESSOR: SOUND,
    "modeling_x.py": "A = 1\n",
    "README.md": "About.",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (folder / name).unlink(missing_ok=True)
        else:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def build(folder, files=None):
    save_file({"a": torch.ones(1)}, write(folder, FILES | (files or {})) / "model.safetensors")
    return folder


def edited(name, **values):
    return {name: FILES[name] | values}


def with_model(**values):
    return edited(TOKENIZER, model=FILES[TOKENIZER]["model"] | values)


def with_template(old, new):
    assert old in TEMPLATE
    return edited(SETTINGS, chat_template=TEMPLATE.replace(old, new))


class Heard:
    def __init__(self, results):
        results = list(results)
        self.findings = [result.finding for result in results if result.outcome is Outcome.DIFFERS]
        self.named = [(finding.tensor, finding.fault, finding.key) for finding in self.findings]
        self.warnings, self.uncompared = (
            "\n".join(result.reason for result in results if result.outcome is outcome)
            for outcome in (Outcome.WARNING, Outcome.UNCOMPARED)
        )


def judged(source, folder, trust=False, facts=None):
    """Through JSON, as a golden holds the facts."""
    facts = facts or msgspec.json.encode(side_facts(open_checkpoint(source), trust), order="sorted")
    expected = msgspec.json.decode(facts, type=SideFacts)
    return Heard(judge_side_files(expected, config_of(source), open_checkpoint(folder), trust))


@pytest.fixture
def judge(tmp_path):
    def run(changes, source=None, **options):
        folders = build(tmp_path / "source", source), build(tmp_path / "out", (source or {}) | changes)
        return judged(*folders, **options)

    return run


VOCABULARY = FILES[TOKENIZER]["model"]["vocab"]
SWAPPED = VOCABULARY | {"ll": VOCABULARY["zq"], "zq": VOCABULARY["ll"]}


@pytest.mark.parametrize(
    ("changes", "file", "fault", "key", "words"),
    [
        (with_model(vocab=SWAPPED), TOKENIZER, "tokenizer", "vocab", "id 243 is 'zq', and the source has 'll'"),
        (with_model(merges=[["l", "l"]]), TOKENIZER, "tokenizer", "merges", "absent, and the source has 'z' + 'q'"),
        (with_model(ignore_merges=True), TOKENIZER, "tokenizer", "model.ignore_merges", "true"),
        (edited(TOKENIZER, normalizer={"type": "NFC"}), TOKENIZER, "tokenizer", "normalizer", "NFC"),
        (edited(TOKENIZER, decoder=None), TOKENIZER, "tokenizer", "decoding", "Hello world"),
        ({TOKENIZER: tokenizer_json(1)}, TOKENIZER, "tokenizer", "input_ids", "'Hello world' as [1, "),
        ({TOKENIZER: {"model": 1}}, TOKENIZER, "unloadable", None, "does not load"),
        ({TOKENIZER: None}, TOKENIZER, "tokenizer", None, "is missing"),
        (edited(SETTINGS, model_max_length=8), SETTINGS, "tokenizer", "model_max_length", "as 8,"),
        (edited(SETTINGS, auto_map={"AutoTokenizer": ["a/b--c.D", None]}), SETTINGS, "tokenizer", None, "its files"),
        ({"added_tokens.json": {"new": 245}}, "added_tokens.json", "tokenizer", "added_tokens", "245 is 'new'"),
        ({"special_tokens_map.json": {"eos_token": "<s>"}}, "special_tokens_map.json", "tokenizer", "eos_token", "<s>"),
        ({"tekken.json": {}}, "tekken.json", "tokenizer", None, "is not in the source"),
        ({JINJA: ""}, JINJA, "chat_template", "chat_template", "one question"),
        (with_template("assistant:", "bot:"), SETTINGS, "chat_template", "chat_template", "a generation prompt"),
        (with_template(" | tojson", ""), SETTINGS, "chat_template", "chat_template", "for tools"),
        (with_template("%b", "%m"), SETTINGS, "chat_template", "chat_template", "14 03 2031"),
        (with_template("if tools", "if tools or fast"), SETTINGS, "chat_template", "chat_template", "fast=True"),
        (with_template("messages", "messages if m.role != 'x'"), SETTINGS, "chat_template", "chat_template", "'x'"),
        ({"chat_template.json": {"chat_template": "?"}}, "chat_template.json", "chat_template", "chat_template", "?"),
        (edited(GENERATION, temperature=None), GENERATION, "settings", "temperature", "as 1, where the source gives"),
        (edited(GENERATION, top_k=50), GENERATION, "settings", "top_k", "50"),
        (edited(GENERATION, own={"a": 1}), GENERATION, "settings", "own", '{"a": 1}'),
        (edited(GENERATION, eos_token_id=2), GENERATION, "stop_tokens", "eos_token_id", "[2, 7]"),
        (edited(GENERATION, max_new_tokens=-1), GENERATION, "unloadable", None, "max_new_tokens"),
        ({GENERATION: None}, GENERATION, "stop_tokens", None, "temperature as 1,"),
        ({GENERATION: '{"eos'}, GENERATION, "unloadable", None, "not valid JSON"),
        ({SETTINGS: "\ufeff" + json.dumps(FILES[SETTINGS])}, SETTINGS, "unloadable", None, "byte-order mark"),
        (edited("config.json", eos_token_id=3), "config.json", "stop_tokens", "eos_token_id", "[3]"),
        (edited(PREPROCESSOR, padding_value=1.0), PREPROCESSOR, "settings", "padding_value", "source gives 0.0"),
        ({PREPROCESSOR: None}, PREPROCESSOR, "side_file", None, "is missing"),
        ({"modeling_x.py": "A = 2\n"}, "modeling_x.py", "side_file", None, "differs"),
        ({"custom_generate/generate.py": ""}, "custom_generate/generate.py", "side_file", None, "not in the source"),
        ({"README.md": None}, "README.md", "side_file", None, "is missing"),
    ],
)
def test_a_change_is_named_with_an_example(judge, changes, file, fault, key, words):
    heard = judge(changes)
    assert (file, fault, key) in heard.named and {name for name, _, _ in heard.named} == {file}
    assert words in heard.findings[heard.named.index((file, fault, key))].explanation


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        (edited(SETTINGS, chat_template=None) | {JINJA: "{# A note. #}" + TEMPLATE.replace("'", '"')}, ""),
        (with_template("m.role", "m['role']"), "may differ on other chats"),
        (with_model(merges=["l l", "z q"], continuing_subword_prefix=""), ""),
        (edited(TOKENIZER, decoder={"type": "Sequence", "decoders": [FILES[TOKENIZER]["decoder"]]}), ""),
        ({"special_tokens_map.json": SPECIAL}, "changes nothing in transformers"),
        (edited(GENERATION, eos_token_id=[7, 2], top_p=1.0, transformers_version="9", use_cache=False), ""),
        (edited("config.json", eos_token_id=[2, 7]), ""),
        ({PREPROCESSOR: None, "processor_config.json": {"feature_extractor": SOUND | {"padding_value": 0.0}}}, ""),
        ({"modeling_x.py": "A = 1\r\n"}, ""),
        ({"README.md": "More."}, "README.md differs"),
        (edited(TOKENIZER, truncation={"max_length": 8, "strategy": "LongestFirst", "stride": 0}), "truncation has"),
    ],
)
def test_another_spelling_passes(judge, changes, warning):
    heard = judge(changes)
    assert heard.named == [] and warning in heard.warnings and bool(warning) == bool(heard.warnings)


CALLS = TEMPLATE.replace("{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls or [] %}CALL{% endfor %}")
ARGUMENTS = "{{ c.function.arguments if c.function.arguments is string else c.function.arguments | tojson }}"
MARKED = TEMPLATE.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}")


@pytest.mark.parametrize(
    ("file", "was", "now"),
    [
        (GENERATION, {"top_k": 20}, {"top_k": 20.0}),
        (GENERATION, {"temperature": 2.0}, {"temperature": 2}),
        (GENERATION, {"min_length": 9}, {"min_length": 9, "min_new_tokens": 0}),
        (SETTINGS, {"chat_template": MARKED}, {}),
        (
            SETTINGS,
            {"chat_template": CALLS.replace("CALL", ARGUMENTS)},
            {"chat_template": CALLS.replace("CALL", "{{ c.function.arguments | tojson }}")},
        ),
        (
            SETTINGS,
            {"chat_template": CALLS},
            {"chat_template": CALLS.replace("m.content", "m.content if not m.tool_calls")},
        ),
        (PREPROCESSOR, {}, {"padding_value": None}),
    ],
)
def test_a_change_that_looks_like_another_spelling_fails(judge, file, was, now):
    assert {name for name, _, _ in judge(edited(file, **now), edited(file, **was)).named} == {file}


def test_a_start_token_that_generation_took_from_the_config_must_stay(judge):
    lacking = {key: value for key, value in FILES["config.json"].items() if key != "bos_token_id"}
    assert judge({"config.json": lacking}, {GENERATION: None}).named == [("config.json", "settings", "bos_token_id")]


def test_a_tokenizers_config_alone_is_no_tokenizer(tmp_path):
    for name in ("PreTrainedTokenizerFast", "LlamaTokenizer"):
        folder = build(tmp_path / name, {TOKENIZER: None} | edited(SETTINGS, tokenizer_class=name))
        assert Heard(judge_side_files_alone(open_checkpoint(folder), False)).named == [(SETTINGS, "unloadable", None)]


def test_every_difference_has_its_own_finding(judge):
    heard = judge(
        edited(GENERATION, temperature=2, top_p=0.5) | edited(SETTINGS, pad_token="<s>", padding_side="right")
    )
    assert {key for _, _, key in heard.named} == {"temperature", "top_p", "pad_token", "padding_side"}


def test_a_tokenizer_saved_by_transformers_passes_without_its_older_files(tmp_path):
    older = {TOKENIZER: None, "vocab.json": VOCABULARY, "merges.txt": "#version: 0.2\nl l\nz q\n"}
    older |= {"special_tokens_map.json": SPECIAL, **edited(SETTINGS, tokenizer_class="GPT2Tokenizer")}
    source, out = build(tmp_path / "source", older), build(tmp_path / "out", {TOKENIZER: None, SETTINGS: None})
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(out)
    heard = judged(source, out)
    assert not (out / "merges.txt").exists() and (heard.named, heard.warnings) == ([], "")
    # That class builds its own rules, whatever the file says.
    lowered = json.loads((out / TOKENIZER).read_text()) | {"normalizer": {"type": "Lowercase"}}
    overruled = write(shutil.copytree(out, tmp_path / "overruled"), {TOKENIZER: lowered})
    assert transformers.AutoTokenizer.from_pretrained(overruled).tokenize("A") == ["A"]
    heard = judged(out, overruled)
    assert heard.named == [] and "normalizer has changed" in heard.warnings


def test_settings_fall_back_on_the_config(judge):
    source = {GENERATION: None} | edited("config.json", top_p=0.5)
    assert judge({GENERATION: {"bos_token_id": 1, "eos_token_id": 2, "top_p": 0.5}}, source).named == []
    assert judge({GENERATION: {"bos_token_id": 1, "eos_token_id": 2}}, source).named == [
        (GENERATION, "settings", "top_p")
    ]
    assert judge(edited("config.json", top_p=0.9), source).named == [("config.json", "settings", "top_p")]


def test_the_config_may_spell_out_its_default_stop_token_but_not_change_a_nested_one(judge):
    assert transformers.LlamaConfig().eos_token_id == 2
    assert judge(edited("config.json"), {"config.json": {"model_type": "llama"}}).named == []
    nested = partial(edited, "config.json", text_config={"eos_token_id": 2})
    assert judge(nested(eos_token_id=9), nested()).named == [("config.json", "stop_tokens", "eos_token_id")]


OWN_CODE = edited(SETTINGS, auto_map={"AutoTokenizer": [None, "own.Own"]}, tokenizer_class="Own") | {
    "own.py": "from transformers import TokenizersBackend\nclass Own(TokenizersBackend): pass\n"
}


def test_a_tokenizer_that_may_not_be_loaded_is_compared_by_its_files(judge, monkeypatch, tmp_path):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    respelt = with_model(merges=["l l", "z q"])
    heard = judge(respelt, OWN_CODE)
    assert heard.named == [(TOKENIZER, "tokenizer", None)] and "--trust-remote-code" in heard.warnings
    assert judge(respelt, OWN_CODE, trust=True).named == []
    assert judge({JINJA: "?"}, OWN_CODE).named == [(JINJA, "chat_template", "chat_template")]


def test_equal_files_are_not_loaded(tmp_path, monkeypatch):
    source, out = (open_checkpoint(build(tmp_path / name)) for name in "ab")
    recorded, loads = side_facts(source), []
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *given, **_: loads.append(given))
    for facts in (recorded, side_facts(source, beside=out)):
        assert Heard(judge_side_files(facts, source.config.raw, out, False)).named == []
    assert recorded.loaded and loads == []


def test_a_large_vocabulary_fits_in_a_few_kilobytes_and_one_wrong_token_is_found():
    entries = {index: f"token {index}" for index in range(256_000)}
    sketch = TableSketch.of(entries)
    assert len(msgspec.json.encode(sketch)) < 4000 and sketch.matches(entries)
    assert sketch.example(entries | {123_457: "other"}).place == 123_457
    assert sketch.example(entries | {256_000: "new"}) == (256_000, None, True)


def test_other_files_on_either_side_are_listed(judge):
    heard = judge({"notes.txt": None, "onnx/model.onnx": ""}, {"notes.txt": ""})
    assert heard.named == []
    assert heard.uncompared.splitlines() == ["the source's other files: notes.txt", "the folder's other files: onnx/"]


def test_a_flaw_that_the_source_shares_is_a_warning(judge):
    heard = judge({}, {GENERATION: "{"})
    assert heard.named == [] and "The source's is the same" in heard.warnings


@pytest.mark.parametrize(
    "changes",
    [{GENERATION: "[]"}, edited(GENERATION, max_new_tokens=0), {TOKENIZER: {}}, {JINJA: "{% if"}, {JINJA: b"\xff"}],
)
def test_a_file_that_transformers_refuses_needs_no_source(tmp_path, changes):
    assert Heard(judge_side_files_alone(open_checkpoint(build(tmp_path)), False)).named == []
    heard = Heard(judge_side_files_alone(open_checkpoint(build(tmp_path, changes)), False))
    assert heard.named == [(*changes, "unloadable", None)] and "modeling_x.py" in heard.uncompared


# As the first release recorded a source with these two files.
FORMAT_1_FILES = {TOKENIZER: None, SETTINGS: {"eos_token": "a", "chat_template": "T"}}
FORMAT_1 = b"""{"tokenizer":{"tokenizer_config.json":"41cf5343810aafb9c2dbbf772309a00a"},
"template":["tokenizer_config.json","1d33c0bd3511c80d20948828081ddcb4"],
"stop_ids":{"config.json":[2],"generation_config.json":[2,7]}}"""


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({}, []),
        ({SETTINGS: {"eos_token": "a"}, JINJA: "T"}, []),
        ({SETTINGS: {"eos_token": "b", "chat_template": "T"}}, [SETTINGS]),
        ({GENERATION: {"eos_token_id": 2}}, [GENERATION]),
        ({"added_tokens.json": {}}, ["added_tokens.json"]),
        ({JINJA: ""}, [JINJA]),
        (
            {SETTINGS: {"eos_token": "a", "chat_template": "?"}, "chat_template.json": {"chat_template": "T"}},
            [SETTINGS],
        ),
    ],
)
def test_a_golden_of_format_1_catches_what_it_can_and_lists_the_rest(judge, changes, named):
    heard = judge(changes, FORMAT_1_FILES, facts=FORMAT_1)
    assert [name for name, _, _ in heard.named] == named and "modeling_x.py" in heard.uncompared


@pytest.mark.parametrize(
    ("added", "start", "doubled"), [(1, 1, True), (2, 0, True), (0, 2, True), (1, 0, False), (0, 1, False)]
)
def test_a_doubled_bos_is_a_warning(judge, tmp_path, added, start, doubled):
    heard = judge(
        {}, {TOKENIZER: tokenizer_json(added), JINJA: "{{ bos_token }}" * start + "{{ messages[0].content }}"}
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = tokenizer.encode(tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False))
    assert heard.named == [] and (ids[:2] == [1, 1]) == doubled == ("doubled BOS" in heard.warnings)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (edited(GENERATION, eos_token_id=[2, 256]), "256 of generation_config.json has no row"),
        (edited("config.json", eos_token_id=5), "'</s>', id 2, but config.json gives [5]"),
        (edited("config.json", vocab_size=244), "the tokenizer has 245 ids"),
        (edited(SETTINGS, eos_token="<end>"), "'<end>' is not in its vocabulary"),
    ],
)
def test_a_doubtful_stop_token_is_a_warning(judge, tmp_path, changes, words):
    assert words in judge({}, changes).warnings
    assert [words in each for each in token_warnings(open_checkpoint(tmp_path / "out"))] == [True]


def test_every_planted_fault_is_caught(tmp_path):
    sources = build(tmp_path / "a"), build(tmp_path / "b", {GENERATION: None})
    faults = {each.description: each.damage for each in FAULTS if each.kind == "side files by meaning"}
    assert faults
    for number, (description, fault) in enumerate(faults.items()):
        try:
            source, damage = sources[0], fault(Specimen(open_checkpoint(sources[0]), Random(number)))
        except NotApplicable:
            source, damage = sources[1], fault(Specimen(open_checkpoint(sources[1]), Random(number)))
        heard = judged(source, write(shutil.copytree(source, tmp_path / str(number)), damage.files))
        assert {name for name, _, _ in heard.named} == {*damage.files}, description


def test_convert_carries_what_loaders_read_and_a_golden_guards_it(tmp_path):
    pooling = "1_Pooling/config.json"
    extra = {"modules.json": [{"path": "1_Pooling"}], pooling: {"mean": True}, "2_Dense/model.safetensors": "w"}
    extra |= {"sentence_bert_config.json": {}, "normalizer.json": {}, "qformer_tokenizer/vocab.txt": "a"}
    files = {name: content for name, content in (FILES | extra).items() if name != "config.json"}
    source, out, golden = write(variant("llama", tmp_path / "source"), files), tmp_path / "out", tmp_path / "golden"
    convert(source, out)
    record_golden(source, golden, tokens=4, oracle="reference")
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in files)
    assert verify(out, golden=golden).verdict == "pass"
    shutil.rmtree(source)
    report = verify(write(out, {pooling: {"mean": False}} | with_model(merges=[["l", "l"]])), golden=golden)
    assert [(f.tensor, f.key) for f in report.findings] == [(TOKENIZER, "merges"), (pooling, "mean")]
