"""Other tools' exports, judged against what the trainer saved."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from tests.folder_tools import config_of
from tests.training.layout_tools import CASES
from weightsmith import InputError, verify

pytestmark = pytest.mark.usefixtures("verdict_only")


def copies(case, folder):
    return [shutil.copytree(CASES / case / name, folder / name) for name in ("source", "expected")]


def add_tokenizer(folder, stops=(2, 3)):
    words = Tokenizer(models.WordLevel({f"t{n}": n for n in range(90)}, "t0"))
    PreTrainedTokenizerFast(tokenizer_object=words, bos_token="t1", eos_token="t2").save_pretrained(folder)
    settings = {"eos_token_id": stops, "do_sample": True, "temperature": 0.6}
    (folder / "generation_config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("case", "own"), [("meta-llama3", "tokenizer.model"), ("mistral", "tekken.json"), ("megatron-qwen3-tp2", None)]
)
def test_an_export_may_bring_the_tokenizer_that_the_trainer_did_not_save(case, own, tmp_path):
    source, export = copies(case, tmp_path)
    if own:
        (source / own).write_text("{}")
    add_tokenizer(export)
    report = verify(export, source=source)
    assert report.verdict == "pass"
    assert any("tokenizer.json" in warning and "unchecked" in warning for warning in report.warnings)


def test_what_the_trainer_did_save_still_counts(tmp_path):
    source, export = copies("zero2", tmp_path)
    add_tokenizer(export, stops=[3])
    assert verify(export, source=source).verdict == "fail"
    add_tokenizer(export)
    assert verify(export, source=source).verdict == "pass"
    sound = (export / "tokenizer.json").read_text()
    for broken in ("{", "{}"):
        (export / "tokenizer.json").write_text(broken)
        assert verify(export, source=source).verdict == "fail"
    add_tokenizer(source)
    (export / "tokenizer.json").write_text(sound.replace('"t7"', '"other"'))
    assert verify(export, source=source).verdict == "fail"


def test_zero_to_fp32_leaves_the_dtype_of_training_in_the_config(tmp_path):
    source, export = copies("zero3", tmp_path)
    shutil.copy(source / "config.json", export)
    report = verify(export, source=source)
    assert report.verdict == "pass" and any("loaders will round them" in warning for warning in report.warnings)
    (export / "config.json").write_text(json.dumps(config_of(export) | {"dtype": "float16"}))
    assert verify(export, source=source).verdict == "fail"


def test_a_source_without_its_frozen_weights_says_so():
    with pytest.raises(InputError, match="Frozen weights were left out"):
        verify(CASES / "zero3/expected", source=CASES / "zero3-frozen-left-out/source")
