"""From a run's folder to its weights, its config and its tokenizer."""

import shutil
from pathlib import Path

import pytest
from folder_tools import assert_same_bits, load

from weightsmith import convert, verify
from weightsmith.checkpoint.manifest import read_manifest
from weightsmith.checkpoint.opening import open_as_it_is, open_checkpoint, open_stored
from weightsmith.checkpoint.watching import SourceChangedError, Watch
from weightsmith.support.errors import InputError

CASES = Path(__file__).with_name("cases")
ITERATION = "latest_checkpointed_iteration.txt"


def laid_out(run, copies, files):
    for place, case in copies.items():
        shutil.copytree(CASES / case, run / place, dirs_exist_ok=True)
    for name, text in files.items():
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text(text)
    return run


@pytest.mark.parametrize(
    ("place", "case", "files", "weights"),
    [
        (".", "zero3", {"latest": "\ufeffglobal_step2\r\n", "global_step9/x": ""}, "global_step2"),
        ("checkpoint-10", "zero2", {"checkpoint-9/x": ""}, "checkpoint-10/global_step2"),
        ("checkpoint-2", "trainer-fsdp2", {}, "checkpoint-2/pytorch_model_fsdp_0"),
        ("checkpoint-2", "lora-plain", {"runs/x": ""}, "checkpoint-2"),
        (
            "global_step_5/actor",
            "verl-fsdp2",
            {ITERATION: "5\n", "global_step_5/data.pt": "", "global_step_5/critic/x": "", "global_step_6/x": ""},
            "global_step_5/actor",
        ),
        (".", "megatron-qwen3-tp2", {"latest_train_state.pt": ""}, "iter_0000010"),
        ("checkpoint/step-20", "titan-llama3", {"checkpoint/step-3/x": "", "tb/x": ""}, "checkpoint/step-20"),
        ("original", "mistral", {"README.md": ""}, "original"),
    ],
)
def test_the_step_is_found_from_the_run(tmp_path, place, case, files, weights):
    run = laid_out(tmp_path / "run", {place: f"{case}/source"}, files)
    found = open_stored(run, None, None, False)
    assert found.location == str(run / weights) and found.notes[0].startswith(f"Read {weights}")
    again = open_stored(found.location, None, None, False)
    assert (again.optional_config, again.side_files) == (found.optional_config, found.side_files)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"latest": "global_step7"}, "names the step 'global_step7'.*Give one of these: global_step2"),
        ({"latest": "../run/global_step2"}, "points outside"),
        ({ITERATION: "3", "iter_0000003/x": ""}, "Give one of them: global_step2, iter_0000003"),
    ],
)
def test_a_step_that_is_not_clear(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        open_checkpoint(laid_out(tmp_path / "run", {".": "zero3/source"}, files))


@pytest.mark.parametrize(
    ("place", "case", "is_taken"),
    [
        ("checkpoints", "megatron-qwen3-tp2", False),
        (".", "megatron-qwen3-tp2", False),
        ("checkpoints/checkpoint-2", "trainer-fsdp2", False),
        ("checkpoint-2", "trainer-fsdp2", True),
        ("original", "meta-llama3", True),
    ],
)
def test_a_config_that_merely_lies_near_is_not_taken(tmp_path, place, case, is_taken):
    near = shutil.copy(CASES / case / "expected/config.json", laid_out(tmp_path, {place: f"{case}/source"}, {}))
    for given in (tmp_path, open_checkpoint(tmp_path).location):
        config = open_checkpoint(given).optional_config
        assert (config is not None and config.path == Path(near)) == is_taken


def test_two_models_of_one_step(tmp_path):
    copies = {f"pytorch_model_fsdp_{index}": "trainer-fsdp2/source/pytorch_model_fsdp_0" for index in (0, 1)}
    with pytest.raises(InputError, match="one of them: pytorch_model_fsdp_0, pytorch_model_fsdp_1"):
        open_checkpoint(laid_out(tmp_path, copies, {}))


def test_a_folders_own_weights_come_first_and_a_judged_one_must_have_them(tmp_path):
    step = (
        laid_out(tmp_path, {"checkpoint-2": "zero3/source"}, {"checkpoint-2/trainer_state.json": "{}"}) / "checkpoint-2"
    )
    shutil.copy(CASES / "zero3/expected/model.safetensors", step)
    assert open_checkpoint(tmp_path).weight_files == (step / "model.safetensors",)
    with pytest.raises(InputError, match="holds no weights itself"):
        open_as_it_is(tmp_path)


def test_the_tokenizer_comes_along_and_the_trainers_files_do_not(tmp_path):
    files = {"tokenizer.json": "near", "../vocab.json": "far", "../generation_config.json": "{}", "train.py": ""}
    step = laid_out(tmp_path / "run/checkpoint-2", {".": "zero3/source"}, files)
    out = convert(step / "global_step2", tmp_path / "out", to="hf").out
    written = {file.name for file in out.iterdir() if not file.name.startswith(("model", "weightsmith"))}
    assert written == {"config.json", "generation_config.json", "tokenizer.json"}


@pytest.mark.parametrize(
    "name", ["global_step2/zero_pp_rank_1_mp_rank_00_model_states.pt", "config.json", "vocab.json"]
)
def test_files_that_change_as_the_run_is_opened(tmp_path, name):
    run = laid_out(tmp_path, {".": "zero3/source"}, {"vocab.json": "{}"})
    watch, checkpoint = Watch(run), open_checkpoint(run)
    with (run / name).open("ab") as file:
        file.write(b" ")
    watch.follow(checkpoint)
    with pytest.raises(SourceChangedError, match=name):
        watch.require_unchanged()


def test_a_folder_as_the_config_brings_its_tokenizer(tmp_path):
    case, files = CASES / "trainer-fsdp2", {"chat_template.jinja": "{{ 1 }}", "README.md": "", "merges.txt": "a b"}
    base = laid_out(tmp_path / "base", {".": "trainer-fsdp2/expected"}, files)
    out = convert(case / "source", tmp_path / "out", to="hf", config=base).out
    assert [(out / name).exists() for name in files] == [True, False, True]
    assert read_manifest(out).source.config == str(base)
    assert verify(out, device="cpu").verdict == "pass"
    assert not open_checkpoint(case / "source", config=base / "config.json").side_files
    assert not open_as_it_is(case / "expected", config=base).side_files


def test_resuming_keeps_what_was_written(tmp_path):
    source, out = CASES / "zero3/source", shutil.copytree(CASES / "zero2/expected", tmp_path / "out")
    assert convert(source, out, to="hf", overwrite=True, approve=lambda folder: False).left_in
    assert convert(source, out, to="hf", overwrite=True, resume=True).reused
    assert_same_bits(load(out), load(CASES / "zero3/expected"))


def test_trainers_folder_is_known_under_another_name(tmp_path):
    case = CASES / "trainer-fsdp2"
    source = shutil.copytree(case / "source/pytorch_model_fsdp_0", tmp_path / "best")
    out = convert(source, tmp_path / "out", to="hf", config=case / "expected/config.json").out
    assert_same_bits(load(out), load(case / "expected"))


def test_megatrons_older_format_is_named(tmp_path):
    (rank := tmp_path / "run/iter_0000001/mp_rank_00").mkdir(parents=True)
    (rank / "model_optim_rng.pt").touch()
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("1")
    with pytest.raises(InputError, match="--ckpt-format torch_dist"):
        convert(tmp_path / "run", tmp_path / "out", to="hf")
