"""Adapters that peft trained, against what peft made of them."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from weightsmith import InputError, convert
from weightsmith.checkpoint.config import read_config
from weightsmith.checkpoint.manifest import read_manifest

CASES = Path(__file__).parent / "cases"
MERGEABLE = sorted(case.name for case in CASES.glob("*lora*") if case.name != "lora-pissa")
STEP = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float32: 1e-5}
PREFIX = "base_model.model."
Q = "model.layers.0.self_attn.q_proj"


def weights(folder):
    return {name: tensor for file in sorted(folder.glob("*.safetensors")) for name, tensor in load_file(file).items()}


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(file, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(change(tensors) or tensors, file)


@pytest.fixture
def copy_of(tmp_path):
    def copy(case="lora-plain"):
        for part in ("source", "base"):
            shutil.copytree(CASES / case / part, tmp_path / part, copy_function=shutil.copyfile)
            (tmp_path / part).chmod(0o755)
        return tmp_path / "source"

    return copy


def refused(source, match, **options):
    out = source.parent / "out"
    with pytest.raises(InputError, match=match):
        convert(source, out, to="hf", **options)
    assert not list(out.parent.glob("*out*"))


@pytest.mark.parametrize("name", MERGEABLE)
def test_a_case_gives_what_peft_merged(name, tmp_path):
    case, out = CASES / name, tmp_path / "out"
    convert(case / "source", out, to="hf")
    got, expected, base = weights(out), weights(case / "expected"), weights(case / "base")
    base = {name.removeprefix("transformer."): tensor for name, tensor in base.items()}
    got, expected = ({name.removeprefix("transformer."): t for name, t in each.items()} for each in (got, expected))
    assert got.keys() == expected.keys()
    origins = {
        n.removeprefix("transformer."): r["origin"]
        for n, r in json.loads((out / "weightsmith.json").read_text())["tensors"].items()
    }
    for key, wanted in expected.items():
        assert (got[key].dtype, got[key].shape) == (wanted.dtype, wanted.shape)
        if "merged" not in " ".join(origins[key]):
            assert torch.equal(got[key], wanted), key
            continue
        before = base.get(key, base.get("model.embed_tokens.weight"))
        update = (wanted.float() - before.float()).abs().max() if base else 0.1
        assert ((got[key].float() - wanted.float()).abs() <= STEP[wanted.dtype] * (wanted.float().abs() + update)).all()
    ours, theirs = read_config(out).values, read_config(case / "expected").values
    assert [ours[key] for key in ("vocab_size", "tie_word_embeddings")] == [
        theirs[key] for key in ("vocab_size", "tie_word_embeddings")
    ]


@pytest.mark.parametrize("name", MERGEABLE)
def test_a_merge_to_float32_gives_the_unmerged_models_logits(name, tmp_path):
    """Had it been rounded to the base's bfloat16 first, they would be off by 0.004 or more."""
    convert(CASES / name / "source", tmp_path / "out", to="hf", dtype="float32")
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)
    golden = load_file(CASES / name / "unmerged-logits.safetensors")
    assert not any(report.values())
    with torch.no_grad():
        logits = model(golden["input_ids"].reshape(-1, golden["input_ids"].shape[-1])).logits
    assert (logits - golden["logits"]).abs().max() < 2e-5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lora-dora", {"to": "vllm", "tp": 2}),
        ("lora-experts", {"to": "vllm", "tp": 2}),
        ("lora-tied-head", {"to": "vllm"}),
        ("lora-resized", {"to": "mlx"}),
    ],
)
def test_going_straight_to_an_engine_equals_going_through_a_folder(name, options, tmp_path):
    convert(CASES / name / "source", tmp_path / "merged", to="hf")
    files = convert(tmp_path / "merged", tmp_path / "through", **options).files
    assert convert(CASES / name / "source", tmp_path / "straight", **options).files == files
    for file in files:
        assert (tmp_path / "straight" / file).read_bytes() == (tmp_path / "through" / file).read_bytes()


def test_a_wide_base_is_rounded_once(tmp_path):
    source = CASES / "lora-gpt2/source"
    convert(source, tmp_path / "wide", to="hf")
    convert(source, tmp_path / "narrow", to="hf", dtype="float16")
    narrow = weights(tmp_path / "narrow")
    assert all(torch.equal(tensor.half(), narrow[name]) for name, tensor in weights(tmp_path / "wide").items())


def test_the_manifest_names_the_base_and_the_merge(tmp_path):
    done = convert(CASES / "lora-rslora/source", tmp_path / "out", to="hf")
    manifest = json.loads((tmp_path / "out/weightsmith.json").read_text())
    assert read_manifest(tmp_path / "out").source.base == str(CASES / "lora-rslora/base")
    assert f"The base is {CASES / 'lora-rslora/base'}." in done.notes
    assert "merged with the adapter's update of rank 4, scaled by 5" in manifest["tensors"][f"{Q}.weight"]["origin"][0]
    assert manifest["tensors"]["model.norm.weight"]["origin"] == ["model.norm.weight"]


def test_a_plan_can_go_to_a_worker():
    plan = convert(CASES / "lora-dora/source", to="vllm", tp=2, dry_run=True)._plan
    for node in (node for output in plan.outputs for node in output.nodes):
        box = (0,) * len(node.shape), node.shape
        assert pickle.loads(pickle.dumps(node)).raw(*box).tobytes() == node.raw(*box).tobytes()


def test_resuming_notices_another_alpha(copy_of, tmp_path):
    source = copy_of()
    convert(source, tmp_path / "out", to="hf")
    assert convert(source, tmp_path / "out", to="hf", resume=True).reused
    edit_json(source / "adapter_config.json", lora_alpha=11)
    assert not convert(source, tmp_path / "out", to="hf", resume=True, overwrite=True).reused


def test_the_base_is_never_overwritten(copy_of, tmp_path):
    with pytest.raises(InputError, match="holds the input"):
        convert(copy_of(), tmp_path / "base", to="hf", overwrite=True)


def test_an_exported_base_and_settings_as_an_editor_saves_them(copy_of, tmp_path):
    source = copy_of()
    file = source / "adapter_config.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    convert(tmp_path / "base", tmp_path / "exported", to="hf")
    done = convert(source, tmp_path / "out", to="hf", base=tmp_path / "exported")
    assert any("was trained on base, but --base is" in warning for warning in done.warnings)
    assert not convert(source, tmp_path / "usual", to="hf", base=tmp_path / "base").warnings
    assert torch.equal(weights(tmp_path / "out")[f"{Q}.weight"], weights(tmp_path / "usual")[f"{Q}.weight"])


def test_the_adapters_tokenizer_replaces_the_bases_whole(copy_of, tmp_path):
    source = copy_of()
    for name in ("tokenizer.json", "tokenizer.model", "chat_template.jinja", "LICENSE", "README.md"):
        (tmp_path / "base" / name).write_text("{}")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (source / name).write_text('{"own": 1}')
    convert(source, tmp_path / "out", to="hf")
    carried = json.loads((tmp_path / "out/weightsmith.json").read_text())["files"]
    assert {*carried} == {"tokenizer.json", "tokenizer_config.json", "LICENSE", "generation_config.json", "config.json"}
    assert (tmp_path / "out/tokenizer.json").read_text() == '{"own": 1}'


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"peft_type": "IA3"}, "expected peft_type 'LORA', found 'IA3'"),
        *(({"init_lora_weights": w}, f"'{w}', which changes") for w in ("pissa_niter_4", "olora", "corda", "loftq")),
        ({"init_lora_weights": "novel"}, "'novel', which may change"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication is set"),
        ({"alora_invocation_tokens": [3]}, "aLoRA"),
        ({"use_novelty": True}, "'use_novelty' is unknown"),
        ({"lora_alpha": "10"}, "lora_alpha"),
        ({"r": 0}, "must be a positive number"),
        ({"r": 8}, "give it rank 8"),
        ({"rank_pattern": {"(": 2}}, "not a regular expression"),
        ({"use_dora": True}, "has no lora_magnitude_vector"),
        ({"trainable_token_indices": [1]}, "no trainable_tokens_delta"),
        ({"modules_to_save": ["lm_head"]}, "nothing for them: lm_head.weight"),
        ({"base_model_name_or_path": None}, "--base"),
        ({"base_model_name_or_path": "/gone/with/the/cluster"}, "no such folder here.*--base"),
    ],
)
def test_settings_that_cannot_be_merged_are_refused(copy_of, changes, match):
    source = copy_of()
    edit_json(source / "adapter_config.json", **changes)
    refused(source, match)


def without(part):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if part not in name}


def having(name, tensor):
    return lambda tensors: tensors | {name: tensor}


@pytest.mark.parametrize(
    ("file", "change", "match"),
    [
        ("base/model", without("layers.1."), r"the base lacks: model.layers.1"),
        ("base/model", having(f"{Q}.weight", torch.ones(16, 32)), r"q_proj.weight: the base's is \[16, 32\]"),
        ("base/model", having("model.layers.0.mlp.up_proj.weight", torch.ones(32, 48)), "is its transpose"),
        ("source/adapter_model", without("layers.1."), "nothing for them: model.layers.1"),
        ("source/adapter_model", without("0.self_attn.q_proj.lora_B"), "expected lora_A and lora_B"),
        ("source/adapter_model", having(f"{PREFIX}{Q}.lora_E", torch.ones(4)), "no known kind"),
        ("source/adapter_model", having(f"{PREFIX}v_head.weight", torch.ones(4)), "the base lacks: v_head.weight"),
        ("source/adapter_model", having(f"{PREFIX}{Q}.lora_A.weight", torch.ones(0)), "not gathered"),
        ("source/adapter_model", having(f"{PREFIX}{Q}.lora_A.weight", torch.ones(4, 32) / 0), "diverged"),
        ("source/adapter_model", having(f"{PREFIX}lm_head.weight", torch.ones(106, 32)), "106 rows, but .* has 101"),
    ],
)
def test_weights_that_do_not_belong_together_are_refused(copy_of, tmp_path, file, change, match):
    source = copy_of()
    edit_weights(tmp_path / f"{file}.safetensors", change)
    refused(source, match)


def test_a_quantised_or_converted_base_is_refused_with_the_way_round(copy_of, tmp_path):
    source = copy_of()
    convert(tmp_path / "base", tmp_path / "served", to="vllm")
    refused(source, "not in the hf layout", base=tmp_path / "served")
    edit_json(tmp_path / "base/config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    refused(source, "is quantised.*--dequantize")


def test_a_model_beside_the_adapter_is_not_guessed_at(copy_of, tmp_path):
    source = copy_of()
    shutil.copytree(tmp_path / "base", source, dirs_exist_ok=True)
    refused(source, "holds both a model")
    assert convert(source, to="hf", base=tmp_path / "base", dry_run=True).tensors == 21
    (source / "adapter_model.safetensors").unlink()
    refused(source, "the weights of no adapter")


def test_a_missing_scale_is_never_guessed(tmp_path):
    source = shutil.copytree(CASES / "verl-lora/source", tmp_path / "source", ignore=shutil.ignore_patterns("lora_*"))
    refused(source, "scale is unknown")
