"""Tokenizers to GGUF's keys and back. test_gguf_cases.py holds the keys to the official converter's."""

import json
import shutil
import subprocess
import sys

import pytest
from folder_tools import GOLDEN
from tokenizers import Tokenizer

from weightsmith import InputError
from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.conversion.gguf_tokenizer import from_metadata, to_metadata

CASES = GOLDEN / "gguf"
ROWS = 352
KINDS = ["llama", "qwen2", "deepseek-v3", "gemma2", "mixtral", "granite", "gpt-oss", "glm4-moe", "mistral3", "qwen3.5"]


class Source:
    """A copy of a case's source, whose files a test may change."""

    def __init__(self, folder, case):
        self.folder = shutil.copytree(CASES / case / "source", folder / case)
        self.recorded = json.loads((CASES / case / "tokens.json").read_text())

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def change(self, name, *path, **values):
        content = inner = self.read(name)
        for step in path:
            inner = inner[step]
        inner.update(values)
        self.write(name, content)

    def replace_tokenizer(self, files):
        for file in self.folder.glob("tokenizer*"):
            file.unlink()
        for name, data in files.items():
            self.write(name, data.decode())

    def convert(self, rows=ROWS, architecture="llama"):
        """The values, by short keys."""
        self.metadata, warnings = to_metadata(open_checkpoint(str(self.folder)), rows, architecture)
        self.warnings = "\n".join(warnings)
        return {key.removeprefix("tokenizer.").removeprefix("ggml."): each.value for key, each in self.metadata.items()}

    def restored_ids(self, texts=None):
        tokenizer = Tokenizer.from_str(from_metadata(self.metadata)["tokenizer.json"].decode())
        return [tokenizer.encode(text).ids for text in texts or self.recorded["texts"]]


@pytest.fixture
def source(tmp_path):
    return lambda case="llama": Source(tmp_path, case)


def added(index, content, **flags):
    return {"id": index, "content": content, "special": False, "normalized": False} | flags


@pytest.mark.parametrize("case", KINDS)
def test_transformers_gives_the_sources_ids_after_the_way_back(source, case):
    from transformers import AutoTokenizer

    model = source(case)
    model.convert()
    model.replace_tokenizer(from_metadata(model.metadata))
    tokenizer = AutoTokenizer.from_pretrained(model.folder)
    assert [tokenizer(text).input_ids for text in model.recorded["texts"]] == model.recorded["tokenizer"]
    text = model.recorded["texts"][4]
    assert tokenizer.decode(tokenizer(text).input_ids, skip_special_tokens=True) == text
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "hi"}], tokenize=False)
    assert chat == f"user: hi{tokenizer.eos_token}"


def test_scored_lines_come_back_with_the_engines_ids(source):
    model = source("plamo2")
    before = model.convert(architecture="plamo2")
    assert "ignores add_bos_token" in model.warnings
    assert model.restored_ids() == [[1, *ids] for ids in model.recorded["llama.cpp"]]
    model.replace_tokenizer(from_metadata(model.metadata))
    assert model.convert(architecture="plamo2").items() >= before.items()


@pytest.mark.parametrize("case", ["gemma2", "mixtral"])
def test_scores_follow_from_merges(source, case):
    model = source(case)
    model.convert()
    model.replace_tokenizer(from_metadata(model.metadata))
    assert model.convert()["model"] == "llama" and not model.warnings
    assert model.restored_ids() == model.recorded["tokenizer"]


def test_tokenizer_model_gives_the_scores_unless_it_is_stale(source):
    model = source("mixtral")
    scores = model.convert()["scores"]
    model.write("tokenizer.json", from_metadata(model.metadata)["tokenizer.json"].decode())
    assert model.convert()["scores"] == scores and not model.warnings
    model.change("tokenizer.json", "model", "vocab", 語=347)
    assert model.convert()["tokens"][347] == "語" and "tokenizer.model has other tokens" in model.warnings


def test_merges_that_scores_would_add_are_named(source):
    model = source("mixtral")
    model.convert()
    model.replace_tokenizer(from_metadata(model.metadata))
    model.change("tokenizer.json", "model", merges=model.read("tokenizer.json")["model"]["merges"][:-1])
    model.convert()
    assert "leaves out 1 such merges" in model.warnings


def test_a_new_vocabulary_converts(source):
    model = source()
    tokens = [added(347, "<tool>"), added(348, "<|tool|>"), added(350, "<end>", special=True), added(400, "<far>")]
    model.change("tokenizer.json", added_tokens=model.read("tokenizer.json")["added_tokens"] + tokens)
    keys = model.convert()
    assert keys["pre"] == "llama-bpe"
    assert keys["tokens"][347:] == ["<tool>", "<|tool|>", "[PAD349]", "<end>", "[PAD351]"]
    assert keys["token_type"][347:] == [4, 3, 5, 3, 5]
    assert "left out: '<far>'" in model.warnings
    assert model.restored_ids(["<end><tool>"]) == [[343, 350, 347]]


def test_splits_are_known_in_other_spellings(source):
    model = source()
    split = model.read("tokenizer.json")["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    respelt = {"pattern": {"Regex": split.replace(r"\r\n", "\r\n")}, "behavior": "Removed", "invert": True}
    model.change("tokenizer.json", "pre_tokenizer", "pretokenizers", 0, **respelt)
    model.change("tokenizer.json", "model", ignore_merges=False)
    assert model.convert()["pre"] == "dbrx"


def test_ignore_merges_counts_where_a_token_is_beyond_the_merges(source):
    glm, oss = source("glm4-moe"), source("gpt-oss")
    assert glm.convert(architecture="glm4moe")["pre"] == "glm4"
    assert oss.convert()["pre"] == "gpt-4o" and "ignore_merges" not in oss.warnings and "combining" in oss.warnings
    for model in (glm, oss):
        model.change("tokenizer.json", "model", "vocab", zebra=340)
    assert glm.convert(architecture="glm4moe")["pre"] == "llama-bpe" and not glm.warnings
    assert oss.convert()["pre"] == "gpt-4o" and "'zebra'" in oss.warnings


def test_vocab_and_merges_take_the_rules_of_their_class(source):
    model = source("qwen2")
    before, content = model.convert(), model.read("tokenizer.json")
    (model.folder / "tokenizer.json").unlink()
    model.write("vocab.json", content["model"]["vocab"])
    model.write("merges.txt", "\n".join(["#version: 0.2", *map(" ".join, content["model"]["merges"])]))
    model.change("tokenizer_config.json", added_tokens_decoder={each["id"]: each for each in content["added_tokens"]})
    assert model.convert() | {"add_eos_token": False} == before
    model.change("tokenizer_config.json", tokenizer_class="OwnTokenizer")
    with pytest.raises(InputError, match="found OwnTokenizer"):
        model.convert()


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        (("pre_tokenizer", "pretokenizers", 0), {"pattern": {"Regex": r"\w+"}}, r"no tokenizer.ggml.pre.*\n  \\w\+"),
        (("pre_tokenizer", "pretokenizers", 0), {"behavior": "MergedWithNext"}, "MergedWithNext"),
        (("pre_tokenizer", "pretokenizers", 1), {"add_prefix_space": True}, "add_prefix_space"),
        ((), {"normalizer": {"type": "Lowercase"}}, "normalises text by Lowercase"),
        ((), {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ((), {"pre_tokenizer": None}, "neither works on bytes"),
        ((), {"post_processor": {"type": "Other"}}, "post_processor Other"),
        (("model",), {"type": "WordPiece"}, "found WordPiece"),
        (("model",), {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        (("model",), {"merges": ["z z z"]}, "found 'z z z'"),
        (("model",), {"vocab": 3}, r"cannot be read.*model\.vocab"),
        (("model", "vocab"), {"zebra": 400}, "id 400, but the embedding has 352 rows"),
        (("model", "vocab"), {"zebra": 5}, "both have id 5"),
        (("added_tokens", 0), {"content": "a"}, "aborts on a repeated token"),
    ],
)
def test_what_the_engine_lacks_is_refused(source, path, change, message):
    model = source()
    model.change("tokenizer.json", *path, **change)
    with pytest.raises(InputError, match=rf"(?s)tokenizer\.json: .*{message}"):
        model.convert()


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("llama", "tokenizer.json"),
        ("llama", "tokenizer_config.json"),
        ("mixtral", "tokenizer.model"),
        ("plamo2", "tokenizer.jsonl"),
    ],
)
def test_a_cut_off_file_is_refused(source, case, name):
    model = source(case)
    data = (model.folder / name).read_bytes()
    for size in range(0, len(data) // 2, len(data) // 40):
        (model.folder / name).write_bytes(data[:size])
        with pytest.raises(InputError, match=f"{name}: cannot be read"):
            model.convert()


def test_a_unigram_model_is_refused(source):
    model = source("mixtral")
    file = model.folder / "tokenizer.model"
    file.write_bytes(file.read_bytes() + b"\x12\x02\x18\x01")  # trainer_spec {model_type: UNIGRAM}
    with pytest.raises(InputError, match="found a unigram one"):
        model.convert()


def test_no_tokenizer_is_said_and_an_unknown_one_refused(source):
    model = source()
    (model.folder / "tokenizer.json").unlink()
    assert model.convert() == {"model": "none", "llama.vocab_size": ROWS} and "no tokenizer" in model.warnings
    assert from_metadata(model.metadata) == {}
    model.write("tekken.json", {})
    with pytest.raises(InputError, match=r"tekken\.json: expected tokenizer\.json"):
        model.convert()


def test_each_stop_token_stops_the_engine_or_is_named(source):
    model = source()
    model.write("generation_config.json", {"eos_token_id": [344, 345, 300, 301, 302, 999]})
    keys = model.convert()
    assert [keys[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [344, 300, 301]
    assert "id 302" in model.warnings and "999" in model.warnings and "345" not in model.warnings
    assert json.loads(from_metadata(model.metadata)["generation_config.json"])["eos_token_id"] == [344, 300, 301, 345]


def test_a_stop_token_that_the_engine_overrules_is_named(source):
    model = source("gpt-oss")
    model.change(
        "tokenizer_config.json", added_tokens_decoder={331: added(331, "<|end|>"), 332: added(332, "<|call|>")}
    )
    model.write("generation_config.json", {"eos_token_id": [328, 331, 332]})
    model.convert()
    assert "will not stop at '<|end|>'" in model.warnings and "call" not in model.warnings


def test_the_post_processor_decides_what_is_added(source):
    model = source()
    template = model.read("tokenizer.json")["post_processor"]["single"]
    model.change("tokenizer.json", "post_processor", single=[*template, {"SpecialToken": {"id": "<|eot_id|>"}}])
    assert model.convert()["add_eos_token"] and model.restored_ids([""]) == [[343, 344]]
    model.change("tokenizer.json", "post_processor", single=[template[0], *template])
    assert not model.convert()["add_bos_token"] and "before every text" in model.warnings
    model.change("tokenizer.json", post_processor=None)
    model.change("tokenizer_config.json", add_bos_token=True)
    assert not model.convert()["add_bos_token"] and "disagrees with the post_processor" in model.warnings


def test_named_templates_go_there_and_back(source):
    model = source()
    listed = [{"name": "default", "template": "A"}, {"name": "tool-use", "template": "B"}]
    model.change("tokenizer_config.json", chat_template=listed)
    keys = model.convert()
    assert (keys["chat_template"], keys["chat_templates"], keys["chat_template.tool_use"]) == ("A", ["tool_use"], "B")
    files = from_metadata(model.metadata)
    assert (files["chat_template.jinja"], files["additional_chat_templates/tool_use.jinja"]) == (b"A", b"B")
    model.write("chat_template.jinja", "C")
    model.write("additional_chat_templates/rag.jinja", "D")
    keys = model.convert()
    assert (keys["chat_template"], keys["chat_templates"], keys["chat_template.rag"]) == ("C", ["rag"], "D")


def test_a_templates_name_cannot_leave_the_folder(source):
    model = source()
    model.convert()
    files = from_metadata(model.metadata | {"tokenizer.chat_template.../../x": Entry("string", "")})
    assert "additional_chat_templates/______x.jinja" in files


@pytest.mark.parametrize(
    ("key", "entry", "message"),
    [
        ("model", Entry("string", "rwkv"), "model is 'rwkv'"),
        ("pre", Entry("string", "new"), "pre is 'new'"),
        ("tokens", Entry("u32", 1), r"expected string\[\], found u32"),
        ("token_type", Entry("i32[]", [1]), "expected 352 values"),
        ("merges", Entry("string[]", ["z zz"]), "found 'z zz'"),
        ("eos_token_id", Entry("i32", -1), "expected u32"),
    ],
)
def test_keys_that_make_no_tokenizer_are_refused(source, key, entry, message):
    model = source()
    model.convert()
    with pytest.raises(InputError, match=message):
        from_metadata(model.metadata | {f"tokenizer.ggml.{key}": entry})


def test_it_imports_nothing_heavy():
    code = "import sys, weightsmith.conversion.gguf_tokenizer; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "transformers", "gguf", "tokenizers"} & set(loaded)
