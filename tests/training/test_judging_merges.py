"""The verifier's own merge, held to peft's."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import torch
import transformers
from folder_tools import config_of, load, rewrite, save, source_of
from safetensors.torch import save_file

from weightsmith import InputError, convert, record_golden, verify
from weightsmith.checkpoint import opening

CASES = Path(__file__).parent / "cases"
ADAPTERS = sorted(case.name for case in CASES.glob("lora-*") if case.name != "lora-pissa")
QUERY, UP = "model.layers.0.self_attn.q_proj.weight", "model.layers.1.mlp.up_proj.weight"


def judge(folder, case, **options):
    return verify(folder, source=CASES / case / "source", **{"tokens": 16} | options)


def weights_of(folder, case):
    return judge(folder, case, tokens=None, weights_only=True)


def named(report):
    return [(finding.tensor, finding.fault, finding.confirmed) for finding in report.findings]


def by_peft(case, out, times=1, dtype="auto", **settings):
    adapter = shutil.copytree(CASES / case / "source", out / "adapter")
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    model = transformers.AutoModelForCausalLM.from_pretrained(CASES / case / "base", dtype=dtype)
    for _ in range(times):
        model = peft.PeftModel.from_pretrained(model, adapter).merge_and_unload()
    model.save_pretrained(out / "merged")
    return out / "merged"


@pytest.mark.parametrize("case", ADAPTERS)
def test_the_right_merge_passes_and_the_base_does_not(case):
    assert judge(CASES / case / "expected", case).verdict == "pass"
    report = judge(CASES / case / "base", case)
    assert report.verdict == "fail" and "not_merged" in {finding.fault for finding in report.findings}


def test_pefts_merge_of_a_tied_head_fails_for_the_embedding():
    report = judge(CASES / "lora-tied-head/peft-merged", "lora-tied-head")
    assert [finding.tensor for finding in report.findings] == ["config.json", "model.embed_tokens.weight"]
    assert "copy of lm_head.weight" in report.findings[1].explanation


@pytest.mark.parametrize("case", ["lora-plain", "lora-dora", "lora-gpt2"])
@pytest.mark.parametrize(
    ("times", "multiple", "fault"), [(0, 1, "not_merged"), (2, 1, "merged_twice"), (1, 0.7, "wrong_alpha")]
)
def test_a_wrong_merge_is_one_confirmed_finding(tmp_path, case, times, multiple, fault):
    alpha = json.loads((CASES / case / "source/adapter_config.json").read_text())["lora_alpha"]
    (finding,) = judge(by_peft(case, tmp_path, times, lora_alpha=alpha * multiple), case).findings
    assert (finding.fault, finding.confirmed) == (fault, True) and finding.also and finding.repaired_error < 1e-4
    assert fault != "wrong_alpha" or f"lora_alpha {alpha * multiple:.3g} for {alpha}" in finding.explanation


def test_an_alpha_that_is_three_percent_off_fails(tmp_path):
    assert weights_of(by_peft("lora-plain", tmp_path, lora_alpha=10.3), "lora-plain").findings[0].fault == "wrong_alpha"


def test_a_merge_in_float32_passes_and_so_does_its_cast(tmp_path):
    wide = by_peft("lora-plain", tmp_path, dtype=torch.float32)
    assert judge(wide, "lora-plain").verdict == "pass"
    halves = {name: tensor.half() for name, tensor in load(wide).items()}
    save(tmp_path / "half", halves, config_of(wide) | {"dtype": "float16"})
    assert judge(tmp_path / "half", "lora-plain", dtype=torch.float16).verdict == "pass"


@pytest.mark.parametrize("dtype", ["auto", torch.float32])
def test_one_value_that_is_off_by_little_more_than_rounding_fails(tmp_path, dtype):
    folder = by_peft("lora-plain", tmp_path, dtype=dtype)

    def nudge(tensors):
        flat = tensors[UP].view(-1)
        flat[flat.abs().argmax()] *= 1 + (2**-6 if dtype == "auto" else 2**-8)

    rewrite(folder / "model.safetensors", nudge)
    assert [finding.tensor for finding in weights_of(folder, "lora-plain").findings] == [UP]


def test_other_faults_keep_their_names(tmp_path):
    folder = shutil.copytree(CASES / "lora-plain/expected", tmp_path / "copy")
    rewrite(folder / "model.safetensors", lambda tensors: tensors[UP].neg_())
    assert named(judge(folder, "lora-plain")) == [(UP, "sign", True)]


def test_one_module_left_out_is_named_in_an_engines_layout(tmp_path):
    folder = shutil.copytree(CASES / "lora-plain/expected", tmp_path / "copy")
    rewrite(folder / "model.safetensors", lambda tensors: tensors.update({UP: load(CASES / "lora-plain/base")[UP]}))
    convert(folder, tmp_path / "engine", tp=2)
    found = named(judge(tmp_path / "engine", "lora-plain"))
    assert found == [("model.layers.1.mlp.gate_up_proj.weight", "not_merged", True)]


def test_a_golden_is_not_recorded_from_an_adapter(tmp_path):
    with pytest.raises(InputError, match="--to hf"):
        record_golden(CASES / "lora-plain/source", tmp_path / "golden.safetensors")


def test_an_adapter_for_another_base_is_refused():
    with pytest.raises(InputError, match="--base"):
        judge(CASES / "lora-gpt2/base", "lora-plain", base=CASES / "lora-gpt2/base")


SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "vocab_size": 96, "pad_token_id": 0}
EXPERTS = {"target_parameters": ["experts.down_proj", "experts.gate_up_proj"], "target_modules": ["q_proj"]}
WIDER = {"hidden_size": 256, "intermediate_size": 512}
TIED = {"tie_word_embeddings": True}
VARIANTS = {
    "tokens of a tied table": ("llama", TIED, {"target_modules": ["q_proj"], "trainable_token_indices": [7, 3]}),
    "both ends, kept tied": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "DoRA on an embedding": ("llama", {}, {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
    "DoRA on Conv1D": ("gpt2", {}, {"target_modules": ["c_attn", "c_proj"], "use_dora": True}),
    "a renamed head": ("gpt_neox", {}, {"target_modules": ["query_key_value", "lm_head", "embed_out"]}),
    "renamed experts": ("mixtral", {"num_local_experts": 3}, EXPERTS | {"rank_pattern": {"experts.down_proj": 2}}),
    "turned experts": ("gpt_oss", {"num_local_experts": 4, "intermediate_size": 64, "head_dim": 16}, EXPERTS),
}


def trained(root, kind, sizes, settings, spread=0.05, dtype=torch.float32):
    """Leaves base/ and adapter/, and gives the unmerged model."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES | sizes))
    model.to(dtype).save_pretrained(root / "base")
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    for parameter in model.parameters():
        parameter.data += spread * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(root / "adapter")
    return model


@pytest.mark.parametrize("variant", VARIANTS)
def test_its_merge_gives_the_unmerged_models_logits(tmp_path, variant):
    model, tokens = trained(tmp_path, *VARIANTS[variant]), torch.arange(24)[None]
    with torch.no_grad():
        save(tmp_path / "golden", {"input_ids": tokens, "logits": model(input_ids=tokens).logits})
    convert(tmp_path / "adapter", tmp_path / "out", to="hf", base=tmp_path / "base")
    sources = {"source": tmp_path / "adapter", "base": tmp_path / "base"}
    assert verify(tmp_path / "out", golden=tmp_path / "golden/model.safetensors", **sources).verdict == "pass"
    assert verify(tmp_path / "base", weights_only=True, **sources).verdict == "fail"


def test_an_update_beneath_a_quantizers_noise_is_still_missed(tmp_path):
    trained(
        tmp_path, "llama", WIDER, {"target_modules": "all-linear"}, spread=0.0005
    ).merge_and_unload().save_pretrained(tmp_path / "merged")
    reports = {}
    for name in ("merged", "base"):
        convert(tmp_path / name, tmp_path / f"{name}-4", to="mlx", quantize="affine4")
        reports[name] = verify(tmp_path / f"{name}-4", source=tmp_path / "adapter", base=tmp_path / "base", tokens=8)
    assert (reports["merged"].verdict, reports["base"].verdict) == ("pass", "fail")
    assert reports["base"].findings[0].fault == "not_merged"


@pytest.fixture(scope="module")
def few_steps(tmp_path_factory):
    """For each dtype of the base, an update that is smaller than bfloat16's step."""
    roots = {dtype: tmp_path_factory.mktemp("few-steps") for dtype in (torch.bfloat16, torch.float16, torch.float32)}
    for dtype, root in roots.items():
        trained(root, "llama", WIDER, {"target_modules": "all-linear"}, 0.0002, dtype)
    return roots


def beside(root, folder, **options):
    return verify(folder, source=root / "adapter", base=root / "base", weights_only=True, **options)


def merged_by_peft(root, out, dtype="auto", safe_merge=False, **loading):
    model = transformers.AutoModelForCausalLM.from_pretrained(root / "base", dtype=dtype)
    model = peft.PeftModel.from_pretrained(model, root / "adapter", **loading)
    model.merge_and_unload(safe_merge=safe_merge).save_pretrained(out)
    return out


@pytest.mark.parametrize("base", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("how", [{"safe_merge": True}, {"autocast_adapter_dtype": False}])
def test_a_merge_in_16_bits_passes_whatever_was_rounded_as_it_was_loaded(few_steps, tmp_path, base, how):
    for dtype in (torch.bfloat16, torch.float16):
        folder = merged_by_peft(few_steps[base], tmp_path / str(dtype), dtype, **how)
        assert beside(few_steps[base], folder, dtype=None if dtype == base else dtype).verdict == "pass"


def test_only_the_merged_tensors_of_a_float32_base_are_narrowed(few_steps, tmp_path):
    root = few_steps[torch.float32]
    folder = merged_by_peft(root, tmp_path / "merged")
    rewrite(folder / "model.safetensors", lambda tensors: tensors.update({UP: tensors[UP].bfloat16()}))
    assert [(finding.tensor, finding.fault) for finding in beside(root, folder).findings] == [(UP, "narrowed")]


@pytest.mark.parametrize("alpha", [3, 4.2])
def test_a_wrong_alpha_is_named_though_rounding_drops_much_of_the_update(few_steps, tmp_path, alpha):
    root = few_steps[torch.bfloat16]
    config = peft.LoraConfig.from_pretrained(root / "adapter")
    config.lora_alpha = alpha
    (finding,) = beside(root, merged_by_peft(root, tmp_path / "merged", config=config)).findings
    assert finding.fault == "wrong_alpha" and f"lora_alpha {alpha} for 6" in finding.explanation


@pytest.mark.parametrize("dtype", ["auto", torch.float32])
def test_a_small_update_is_found_in_a_quantized_copy_rounded_or_not(few_steps, tmp_path, dtype):
    root = few_steps[torch.bfloat16]
    convert(merged_by_peft(root, tmp_path / "merged", dtype), tmp_path / "copy", to="mlx", quantize="affine8")
    assert beside(root, tmp_path / "copy").verdict == "pass"


def test_a_quantized_copy_says_where_its_noise_hides_the_update(few_steps, tmp_path):
    root = shutil.copytree(few_steps[torch.float32], tmp_path / "run")
    factor = f"base_model.model.{UP}".replace("weight", "lora_B.weight")
    rewrite(root / "adapter/adapter_model.safetensors", lambda tensors: tensors[factor].mul_(1e-3))
    convert(root / "adapter", tmp_path / "copy", base=root / "base", to="mlx", quantize="affine8")
    report = beside(root, tmp_path / "copy")
    assert report.verdict == "pass" and any(f"whether {UP} got" in gap for gap in report.unexercised)


def test_every_expert_of_a_quantized_copy_must_hold_its_update(tmp_path):
    sizes = WIDER | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 128, "head_dim": 64}
    trained(tmp_path, "qwen3_moe", sizes, EXPERTS, 0.001).merge_and_unload().save_pretrained(tmp_path / "merged")
    last = {name: tensor for name, tensor in load(tmp_path / "base").items() if "experts.1." in name}
    rewrite(tmp_path / "merged/model.safetensors", lambda tensors: tensors.update(last))
    convert(tmp_path / "merged", tmp_path / "copy", to="mlx", quantize="affine4")
    assert "not_merged" in {finding.fault for finding in beside(tmp_path, tmp_path / "copy").findings}


@pytest.mark.parametrize(
    ("case", "to", "dtype"), [("plamo2", "hf", None), ("plamo2", "mlx", "float16"), ("step3p5", "gguf", "float16")]
)
def test_trained_norms_that_are_stored_with_an_offset(tmp_path, case, to, dtype):
    base = load(source_of(case))
    norms = {name: base[name].float() / 3 for name in base if "layers.1." in name and name.endswith("norm.weight")}
    module = next(name for name in base if name.endswith("o_proj.weight")).removesuffix(".weight")
    rows, columns = base[f"{module}.weight"].shape
    own = norms | {f"{module}.lora_A.weight": torch.eye(2, columns), f"{module}.lora_B.weight": torch.eye(rows, 2)}
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 1, "target_modules": [module]}
    (adapter := tmp_path / "adapter").mkdir()
    save_file({f"base_model.model.{name}": own[name] for name in own}, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    convert(adapter, tmp_path / f"out.{to}", to=to, base=source_of(case), dtype=dtype)
    assert verify(tmp_path / f"out.{to}", weights_only=True).verdict == "pass"
    report = verify(source_of(case), source=adapter, base=source_of(case), weights_only=True)
    assert {finding.fault for finding in report.findings} == {"not_merged"}


def test_a_base_is_reopened_at_the_commit_that_was_merged(tmp_path, monkeypatch):
    commits = {"merged": CASES / "lora-plain/base", None: CASES / "lora-plain/expected"}

    def open_hub(repo, config, revision, *_):
        return replace(opening.open_checkpoint(commits[revision]), location=repo, revision="merged")

    monkeypatch.setattr(opening, "_open_hub", open_hub)
    with monkeypatch.context() as earlier:
        earlier.setitem(commits, None, commits["merged"])
        convert(CASES / "lora-plain/source", tmp_path / "out", to="hf", base="owner/base")
    assert verify(tmp_path / "out", weights_only=True).verdict == "pass"


def test_a_base_that_has_moved_is_asked_for(tmp_path):
    base = shutil.copytree(CASES / "lora-plain/base", tmp_path / "base")
    convert(CASES / "lora-plain/source", tmp_path / "out", to="hf", base=base)
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="give --base"):
        verify(tmp_path / "out")
    assert verify(tmp_path / "out", base=moved, weights_only=True).verdict == "pass"


def test_a_merge_may_not_bring_generation_settings_that_its_base_lacks(tmp_path):
    base = shutil.copytree(CASES / "lora-plain/base", tmp_path / "base", ignore=shutil.ignore_patterns("generation*"))
    convert(CASES / "lora-plain/source", tmp_path / "out", to="hf", base=base)
    settings = {"eos_token_id": config_of(base)["eos_token_id"], "do_sample": True, "temperature": 2.0}
    (tmp_path / "out/generation_config.json").write_text(json.dumps(settings))
    report = verify(tmp_path / "out", weights_only=True)
    assert {finding.tensor for finding in report.findings} == {"generation_config.json"}


@pytest.mark.parametrize("case", ["lora-plain", "lora-tied-head"])
def test_the_unmerged_models_logits_serve_beside_the_adapter(case):
    golden = CASES / case / "unmerged-logits.safetensors"
    right, base = (judge(CASES / case / name, case, tokens=None, golden=golden) for name in ("expected", "base"))
    assert (right.verdict, right.bit_identical, base.verdict) == ("pass", False, "fail")
    other = CASES / "lora-rslora/unmerged-logits.safetensors"
    assert judge(CASES / case / "expected", case, tokens=None, golden=other).verdict == "fail"
