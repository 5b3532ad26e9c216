"""A folder is judged as its loader reads it."""

import json
import shutil

import pytest
import torch
import transformers
import yaml
from folder_tools import GOLDEN, config_of, load, rewrite, save, source_of, variant
from safetensors.torch import save_file

from weightsmith import InputError, check, convert, record_golden, synth, verify
from weightsmith.checkpoint.tensors import FileStore

INDEX, NORM = "model.safetensors.index.json", "model.norm.weight"
LOGITS = GOLDEN / "llama/expected.safetensors"


@pytest.fixture
def sharded(tmp_path):
    convert(source_of("llama"), tmp_path / "out", to="hf", max_shard_size="200KB")
    (tmp_path / "out/weightsmith.json").unlink()
    return tmp_path / "out"


def shards(folder):
    return sorted(folder.glob("model-*.safetensors"))


def add_file(name, factor):
    return lambda folder: save_file({n: t * factor for n, t in load(folder).items()}, folder / name)


def edit_json(name, change):
    return lambda folder: (folder / name).write_text(json.dumps(change(json.loads((folder / name).read_text()))))


def name_other_weights(folder):
    add_file("other.safetensors", 2)(folder)
    edit_json("config.json", lambda config: config | {"transformers_weights": "other.safetensors"})(folder)


def store_twice(folder):
    stale = load(folder)[NORM] * 2
    file = next(file for file in shards(folder) if NORM not in load(folder, file.name))
    rewrite(file, lambda t: t.update({NORM: stale}))


def hide_bias(folder):
    rewrite(shards(folder)[0], lambda t: t.update({"lm_head.bias": torch.ones(300)}))


def with_backslashes(index):
    return index.read_text().replace('"model-', '".\\\\model-')


def mark(name):
    return lambda folder: (folder / name).write_text((folder / name).read_text(), "utf-8-sig")


@pytest.mark.parametrize(
    ("damage", "name", "fault"),
    [
        (add_file("model.safetensors", 1), None, None),
        (add_file("unrelated.safetensors", 2), None, None),
        (add_file("model.safetensors", 2), "model.safetensors", "other_weights"),
        (name_other_weights, "other.safetensors", "other_weights"),
        (store_twice, NORM, "other_weights"),
        (hide_bias, "lm_head.bias", "other_weights"),
        (lambda folder: (folder / INDEX).unlink(), INDEX, "unloadable"),
        (edit_json(INDEX, lambda index: {"weight_map": index["weight_map"]}), INDEX, "unloadable"),
        (edit_json("config.json", lambda c: c | {"transformers_weights": "x.safetensors"}), "config", "unloadable"),
        (mark("config.json"), "config.json", "unloadable"),
        (mark(INDEX), INDEX, "unloadable"),
        (lambda folder: (folder / INDEX).write_text(with_backslashes(folder / INDEX)), INDEX, "unloadable"),
    ],
)
def test_the_loaders_rules_pick_the_files(workshop, sharded, damage, name, fault):
    damage(sharded)
    for golden in (workshop.golden("llama"), LOGITS):
        report = verify(sharded, golden=golden)
        assert [(f.tensor[: len(name)], f.fault) for f in report.findings] == ([(name, fault)] if name else [])
        assert report.exit_code == bool(name)


def test_an_old_file_beside_shards_is_no_source(sharded, tmp_path):
    add_file("model.safetensors", 2)(sharded)
    with pytest.raises(InputError, match=rf"model\.safetensors is what transformers loads.*{INDEX}"):
        convert(sharded, tmp_path / "again")


@pytest.mark.parametrize(("nested", "protocol", "verdict"), [(False, 2, "pass"), (True, 2, "fail"), (False, 4, "fail")])
def test_a_pickle_must_be_one_that_transformers_reads(tmp_path, nested, protocol, verdict):
    tensors = load(source_of("llama"))
    body = {name.removeprefix("model."): tensors[name] for name in tensors if name.startswith("model.")}
    rest = {name: tensor for name, tensor in tensors.items() if not name.startswith("model.")}
    torch.save({"model": body, **rest} if nested else tensors, tmp_path / "pytorch_model.bin", pickle_protocol=protocol)
    shutil.copy(source_of("llama") / "config.json", tmp_path)
    assert verify(tmp_path, golden=LOGITS).verdict == verdict


def test_weights_that_only_an_engine_would_load_are_pointed_out(workshop, tmp_path):
    folder, golden = variant("llama", tmp_path), workshop.golden("llama")
    save_file({"value.weight": torch.ones(2)}, folder / "value_head.safetensors")
    report = verify(folder, golden=golden)
    assert report.verdict == "pass" and "value_head.safetensors was not judged" in " ".join(report.warnings)
    save_file({"output.weight": torch.ones(2)}, folder / "consolidated.safetensors")
    assert verify(folder, golden=golden).suspects[0]["tensor"] == "consolidated.safetensors"
    assert verify(folder, golden=golden, allow=["consolidated.safetensors"]).verdict == "pass"


def test_a_dtype_that_would_round_what_the_sources_kept_fails(tmp_path):
    def mixed(tensors):
        tensors.update({name: t.float() * 1.001 if "norm" in name else t.bfloat16() for name, t in tensors.items()})

    source = variant("llama", tmp_path / "source", mixed, torch_dtype="float32")
    for dtype, keys in (("float32", []), ("bfloat16", ["dtype"]), (None, ["dtype"])):
        report = verify(variant("llama", tmp_path / "folder", mixed, torch_dtype=dtype), source=source, tokens=4)
        assert [finding.key for finding in report.findings] == keys


def test_an_index_gives_the_dtype_that_the_config_lacks(workshop, sharded):
    edit_json("config.json", lambda config: {k: v for k, v in config.items() if "dtype" not in k})(sharded)
    edit_json(INDEX, lambda index: index | {"metadata": {"dtype": "float16"}})(sharded)
    assert verify(sharded, golden=workshop.golden("llama")).suspects[0]["tensor"] == INDEX


def test_a_draft_layer_must_stay_exempt_from_quantisation(tmp_path):
    scheme, draft = config_of(source_of("step3p5-fp8"))["quantization_config"], "model.layers.2.eh_proj"
    listing = scheme | {"modules_to_not_convert": [*scheme["modules_to_not_convert"], draft]}

    def add_draft(tensors):
        tensors[f"{draft}.weight"] = torch.ones(4, 4).bfloat16()

    source = variant("step3p5-fp8", tmp_path / "source", add_draft, quantization_config=listing)
    report = verify(variant("step3p5-fp8", tmp_path / "folder", add_draft), source=source, tokens=4)
    assert [f"no longer exempts {draft}" in finding.explanation for finding in report.findings] == [True]


def test_an_engine_finds_only_its_rank_files(workshop):
    folder = workshop.copy("llama")
    next(folder.glob("*.safetensors")).rename(folder / "model.safetensors")
    assert verify(folder, golden=LOGITS, layout="vllm").suspects[0]["fault"] == "unloadable"


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "gemma"},
        {"model_type": None},
        {"hidden_act": None},
        {"pad_token_id": 999},
        {"torch_dtype": "int8"},
    ],
)
def test_a_config_that_would_not_load_fails_even_beside_logits(tmp_path, change):
    assert verify(variant("llama", tmp_path, **change), golden=LOGITS).suspects[0]["tensor"] == "config.json"


@pytest.mark.parametrize(
    ("case", "change", "key"),
    [
        ("llama", {"use_cache": False, "transformers_version": "9", "mlp_bias": False, "id2label": None}, None),
        ("plamo2", {"use_cache": False, "is_encoder_decoder": False}, None),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"llama_4_scaling": {"beta": 0.1}}, "llama_4_scaling.beta"),
        ("llama", {"torch_dtype": "float16"}, "dtype"),
        ("llama", {"attn_implementation": "eager"}, "attn_implementation"),
        ("plamo2", {"something_new": 1}, "something_new"),
        ("plamo2", {"auto_map": {"AutoConfig": "other.Config"}}, "auto_map.AutoConfig"),
    ],
)
@pytest.mark.parametrize("layout", ["hf", "vllm"])
def test_every_key_counts_but_the_inert(workshop, case, layout, change, key):
    report = workshop.verify(case, layout=layout, config=change)
    assert (report.exit_code, next((finding.key for finding in report.findings), None)) == (bool(key), key)


def test_an_inert_key_must_still_load(workshop):
    for case, change in (("llama", {"use_cache": "yes"}), ("step3p5", {"initializer_range": None})):
        assert workshop.verify(case, config=change).suspects[0]["fault"] == "unloadable"


def test_a_config_that_cannot_be_run_fails_beside_its_source(tmp_path):
    granite = {"architectures": ["GraniteForCausalLM"], "model_type": "granite"}
    source = variant("llama", tmp_path / "source", **granite)
    for change in ({"model_type": "unheard_of"}, {"pad_token_id": 999}):
        report = verify(variant("llama", tmp_path / "folder", **granite | change), source=source, tokens=4)
        assert [finding.key for finding in report.findings] == list(change)


def test_a_source_whose_two_class_names_disagree_is_refused(tmp_path):
    with pytest.raises(InputError, match="model_type makes transformers build LlamaForCausalLM"):
        record_golden(variant("qwen2", tmp_path, model_type="llama"), tmp_path / "golden")


def test_the_oracle_does_not_share_our_readers(tmp_path, monkeypatch):
    norm, real = load(source_of("llama"))[NORM], FileStore.read_into
    source, folder = (variant("llama", tmp_path / name) for name in ("source", "folder"))

    def misread(store, offset, buffer):
        real(store, offset, buffer)
        if buffer == norm.view(torch.uint8).numpy().data:
            buffer[:] = norm.flip(0).view(torch.uint8).numpy().data

    monkeypatch.setattr(FileStore, "read_into", misread)
    assert verify(folder, source=source, tokens=4).verdict != "pass"


def test_the_reference_stands_in_where_transformers_refuses(tmp_path):
    sizes = {"hidden_size": 100, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16}
    (tmp_path / "config.json").write_text(json.dumps(config_of(source_of("llama")) | sizes))
    synth(tmp_path / "config.json", tmp_path / "source")
    convert(tmp_path / "source", tmp_path / "out")
    report = verify(tmp_path / "out", tokens=4)
    assert report.verdict == "pass" and "The reference recorded the golden instead" in report.warnings[0]


def test_a_folder_is_not_its_own_evidence(tmp_path):
    folder = variant("llama", tmp_path / "folder")
    (tmp_path / "link").symlink_to(folder)
    assert "its own source" in verify(folder, source=tmp_path / "link", tokens=4).reason
    (tmp_path / "list").write_text(yaml.safe_dump({"format": 1, "cases": [{"converted": "folder", "source": "link"}]}))
    assert "its own source" in check(tmp_path / "list").cases[0].error


def test_a_source_that_was_named_is_read_beside_our_golden(workshop, tmp_path):
    newer, golden = variant("llama", tmp_path / "newer", lambda t: t[NORM].mul_(2)), workshop.golden("llama")
    assert verify(source_of("llama"), golden=golden, source=newer).suspects[0]["tensor"] == NORM
    case = {"converted": str(source_of("llama")), "golden": str(golden), "source": "newer"}
    (tmp_path / "list").write_text(yaml.safe_dump({"format": 1, "cases": [case]}))
    assert check(tmp_path / "list").status == "fail"
    with pytest.raises(InputError, match="no such file"):
        verify(source_of("llama"), golden=golden, source=tmp_path / "gone")


def test_a_config_edited_since_the_conversion_fails_beside_logits(tmp_path):
    convert(variant("llama", tmp_path / "source"), tmp_path / "out")
    edit_json("config.json", lambda config: config | {"use_cache": False})(tmp_path / "out")
    assert verify(tmp_path / "out", golden=LOGITS).verdict == "pass"
    shutil.rmtree(tmp_path / "source")
    assert verify(tmp_path / "out", golden=LOGITS).suspects[0]["fault"] == "edited"
    assert verify(tmp_path / "out", golden=LOGITS, allow=["config.json"]).verdict == "pass"


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("qwen3-moe", {"num_experts": 65536, "num_hidden_layers": 4096}),
        ("llama", {"hidden_size": 2**31}),
        ("llama", {"rope_theta": 10**400}),
        ("llama", {"architectures": ["GraniteForCausalLM"], "model_type": "granite", "num_hidden_layers": 10**5}),
        ("llama", {"architectures": ["GraniteForCausalLM"], "model_type": "granite", "vocab_size": 10**9}),
    ],
)
def test_sizes_that_no_tensor_backs_are_refused(tmp_path, case, change):
    with pytest.raises(InputError, match=r"describes|past the limit|digits"):
        verify(variant(case, tmp_path, **change), golden=GOLDEN / case / "expected.safetensors")


def test_a_change_within_a_text_config_is_named_by_its_key(tmp_path):
    text = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "head_dim": 8}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision | {"image_size": 32, "patch_size": 2})
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path / "saved")
    tensors, config = load(tmp_path / "saved"), config_of(tmp_path / "saved")
    record_golden(save(tmp_path / "source", tensors, config), tmp_path / "golden", tokens=4)
    assert verify(tmp_path / "source", golden=tmp_path / "golden").verdict == "pass"
    config["text_config"]["rms_norm_eps"] = 0.01
    report = verify(save(tmp_path / "other", tensors, config), golden=tmp_path / "golden")
    assert [finding.key for finding in report.findings] == ["rms_norm_eps"]
    config = config_of(tmp_path / "saved")
    for key, change in (
        ("bos_token_id", {"bos_token_id": 5}),
        ("text_config.dtype", {"text_config": config["text_config"] | {"dtype": "float16"}}),
    ):
        report = verify(save(tmp_path / "other", tensors, config | change), golden=tmp_path / "golden")
        assert report.findings[0].key == key


@pytest.mark.parametrize("changing", ["source", "folder"])
def test_a_change_during_the_run_is_an_error(tmp_path, changing):
    source, folder = (variant("llama", tmp_path / name) for name in ("source", "folder"))

    def save_again(*_):
        (tmp_path / changing / "config.json").write_text(json.dumps(config_of(source)))

    with pytest.raises(InputError, match="changed during the run"):
        verify(folder, source=source, tokens=4, progress=save_again)
    with pytest.raises(InputError, match="changed during the run"):
        record_golden(tmp_path / changing, tmp_path / "golden", tokens=4, progress=save_again)


def test_weights_that_the_config_names_are_converted_to_the_usual_files(tmp_path):
    source = variant("llama", tmp_path / "source", transformers_weights="mine.safetensors")
    (source / "model.safetensors").rename(source / "mine.safetensors")
    convert(source, tmp_path / "out", to="hf")
    assert verify(tmp_path / "out", tokens=4).verdict == verify(source, golden=LOGITS).verdict == "pass"


def test_a_misspelt_class_is_pointed_out(tmp_path):
    with pytest.raises(InputError, match="If LlamaForCausalLM is meant, correct `architectures`"):
        convert(variant("llama", tmp_path / "source", architectures=["LLaMAForCausalLM"]), tmp_path / "out")
