"""Copies by the real quantisers, as they are and with faults planted by the safetensors library."""

import hashlib
import json
import shutil

import pytest
import torch
from folder_tools import GOLDEN, config_of, load, rewrite, save
from quantized_tools import CACHE, FP4, compressed, quantized

from weightsmith import InputError, check, convert, record_golden, verify
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.gate.faults.quantized.kinds import quantized_faults
from weightsmith.reference.codecs.packed.unpacking import unpacked
from weightsmith.reference.storage import read_tensor
from weightsmith.reports.page import render_html

CASES = GOLDEN / "quantized"
COPIES = sorted(path.name for path in (CASES / "truth").iterdir())
ROUNDED = {"bnb-nf4-double", "ct-fp8-dynamic", "ct-w4a16-rtn", "gpt-oss-mxfp4", "modelopt-fp8"}
SMOOTHED = ["ct-w4a16-awq-asym", "ct-w8a8-smoothquant"]
MLP, ATTENTION = "model.layers.1.mlp.", "model.layers.1.self_attn."
GLOBAL_SCALE = 14.336
SCALES = ("weight_scale", "scales", "weight.nested_absmax")


def source_of(copy):
    return CASES / ("gpt-oss-source" if copy.startswith("gpt-oss") else "source")


@pytest.fixture
def damaged(tmp_path):
    """The report on a copy, once `edit(tensors)` and `settings(quantization_config)` have changed it."""

    def judge(copy, edit=lambda tensors: None, settings=lambda scheme: None, **options):
        folder = shutil.copytree(CASES / copy, tmp_path / "copy", ignore=shutil.ignore_patterns("*.yaml"))
        rewrite(folder / "model.safetensors", edit)
        settings((config := config_of(folder))["quantization_config"])
        (folder / "config.json").write_text(json.dumps(config))
        return verify(folder, **({"source": source_of(copy)} | options))

    return judge


def assert_named(report, tensor, fault, confirmed=True):
    first = report.findings[0]
    assert (report.verdict, first.tensor, first.fault, first.confirmed) == ("fail", tensor, fault, confirmed)


def digests(folder, names):
    tensors = unpacked(open_checkpoint(folder)).tensors
    return {name: hashlib.sha256((read_tensor(tensors[name]) + 0.0).numpy().tobytes()).hexdigest() for name in names}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_decodes_as_its_library_does_and_passes(copy):
    truth = json.loads((CASES / "truth" / copy / "decoded.json").read_text())
    assert digests(CASES / copy, truth) == {name: entry["sha256"] for name, entry in truth.items()}
    assert verify(CASES / copy, golden=CASES / "truth" / copy / "logits.safetensors").verdict == "pass"
    report = verify(CASES / copy, source=source_of(copy))
    assert (report.verdict, report.bit_identical) == ("pass", False)
    assert report.quantization.rule == ("rounding" if copy in ROUNDED else "calibration")
    assert ("consistent with this source" in report.proves) == (copy not in ROUNDED)
    assert len(report.quantization.tensors) == len(truth) and 0 < report.quantization.kl < 0.1


@pytest.mark.sweep(keep=lambda copy, module: module == "up_proj" or copy in SMOOTHED)
@pytest.mark.parametrize("module", ["up_proj", "down_proj"])
@pytest.mark.parametrize("copy", sorted({*COPIES} - {"gpt-oss-mxfp4"}))
def test_doubled_scales_are_named(damaged, copy, module):
    """Doubling `up` computes what doubling `down` does, and smoothing may move factors between them."""
    names = [f"{MLP}{module}.{ending}" for ending in SCALES]
    report = damaged(copy, lambda tensors: [tensors[name].mul_(2) for name in names if name in tensors])
    assert report.verdict == "fail" and report.findings[0].tensor.startswith(MLP + module)
    assert (len(report.findings), report.findings[0].fault) == (1, "scale")


@pytest.mark.parametrize("copy", sorted({*COPIES} - {"gpt-oss-mxfp4"}))
def test_gate_and_up_exchanged_are_named(damaged, copy):
    def exchange(tensors):
        for gate in [name for name in tensors if name.startswith(f"{MLP}gate_proj")]:
            up = gate.replace("gate_proj", "up_proj")
            tensors[gate], tensors[up] = tensors[up], tensors[gate]

    first = damaged(copy, exchange).findings[0]
    assert first.tensor.startswith((f"{MLP}gate_proj", f"{MLP}up_proj"))
    assert (first.fault, first.confirmed) == ("exchanged", True)


def test_one_experts_exponents_raised_are_named(damaged):
    report = damaged("gpt-oss-mxfp4", lambda tensors: tensors[f"{MLP}experts.down_proj_scales"][2].add_(1))
    assert_named(report, f"{MLP}experts.down_proj_scales", "scale")
    assert "2 times" in report.findings[0].explanation and "expert 2" in report.findings[0].explanation


def nibbles(words, order):
    return (
        sum((words.long() >> 4 * old & 15) << 4 * new for new, old in enumerate(order))
        .to(torch.uint32)
        .view(torch.int32)
    )


def changing(name, function):
    return lambda tensors: tensors.update({name: function(tensors[name])})


@pytest.mark.parametrize(
    ("copy", "tensor", "change", "fault"),
    [
        ("ct-w4a16-gptq", "weight_packed", lambda w: nibbles(w, (1, 0, 3, 2, 5, 4, 7, 6)), "packing_order"),
        ("gptq-autoround", "qweight", lambda w: nibbles(w, (0, 2, 4, 6, 1, 3, 5, 7)), "packing_order"),
        ("awq-gemm-autoround", "qweight", lambda w: nibbles(w, (0, 4, 1, 5, 2, 6, 3, 7)), "packing_order"),
        ("awq-gemm-autoround", "qweight", lambda w: nibbles(w, range(7, -1, -1)), "packing_order"),
        ("bnb-nf4-double", "weight", lambda w: w << 4 | w >> 4, "packing_order"),
        ("gptq-autoround", "qzeros", lambda w: w + 0x11111111, "zero_points"),
        ("ct-w4a16-awq-asym", "weight_zero_point", lambda w: w - 0x11111111, "zero_points"),
        ("ct-w4a16-gptq-gidx", "weight_g_idx", lambda w: w.sort().values, "group_index"),
        ("ct-fp8-dynamic", "weight_scale", lambda w: 1 / w, "inverted"),
        (
            "ct-w4a16-rtn",
            "weight_scale",
            lambda w: w.index_put((torch.tensor(5), torch.tensor(1)), w[5, 1] * 1.3),
            "scale",
        ),
    ],
)
def test_a_finding_names_the_part_and_the_repair(damaged, copy, tensor, change, fault):
    name = f"{ATTENTION}q_proj.{tensor}"
    assert_named(damaged(copy, changing(name, change)), name, fault)


def test_one_code_is_caught_where_the_copy_was_rounded(damaged):
    def flip(tensors):
        tensors[f"{MLP}up_proj.weight_packed"][7, 3] ^= 2

    assert_named(damaged("ct-w4a16-rtn", flip), f"{MLP}up_proj.weight_packed", "unknown", confirmed=False)


@pytest.mark.parametrize("copy", SMOOTHED)
@pytest.mark.parametrize("layers", [[1], [0, 1]])
def test_a_norm_that_lost_its_smoothing_is_named(damaged, copy, layers):
    names, original = [f"model.layers.{layer}.input_layernorm.weight" for layer in layers], load(source_of(copy))
    assert_named(damaged(copy, lambda tensors: tensors.update({n: original[n] for n in names})), names[0], "smoothing")


def weights_of(scheme):
    return scheme["config_groups"]["group_0"]["weights"]


@pytest.mark.parametrize(
    ("copy", "settings", "key"),
    [
        ("gptq-autoround", lambda s: s.update(group_size=128), "group_size"),
        ("gptq-autoround", lambda s: s.update(bits=8), "bits"),
        ("awq-gemm-autoround", lambda s: s.update(zero_point=False), "zero_point"),
        ("awq-gemm-autoround", lambda s: s.update(modules_to_not_convert=["o_proj"]), "modules_to_not_convert"),
        ("bnb-nf4-double", lambda s: s.update(bnb_4bit_quant_type="fp4"), "bnb_4bit_quant_type"),
        ("bnb-nf4-double", lambda s: s.update(llm_int8_skip_modules=[]), "llm_int8_skip_modules"),
        ("ct-w4a16-rtn", lambda s: s.update(ignore=[]), "ignore"),
        ("ct-fp8-dynamic", lambda s: s["ignore"].append("re:.*down_proj"), "ignore"),
        (
            "ct-w4a16-awq-asym",
            lambda s: weights_of(s).update(symmetric=True),
            "config_groups.group_0.weights.symmetric",
        ),
        ("ct-w4a16-gptq-gidx", lambda s: weights_of(s).update(actorder=None), "config_groups.group_0.weights.actorder"),
        ("ct-w8a8-smoothquant", lambda s: weights_of(s).update(num_bits=4), "config_groups.group_0.weights.num_bits"),
    ],
)
def test_settings_must_agree_with_the_tensors(damaged, copy, settings, key):
    report = damaged(copy, settings=settings)
    assert (report.verdict, report.findings[0].key) == ("fail", f"quantization_config.{key}")


@pytest.mark.parametrize(
    ("copy", "tensor", "change", "fault"),
    [
        ("gptq-autoround", "scales", None, "missing"),
        ("gptq-autoround", "g_idx", lambda w: w + 9, "shape"),
        ("ct-w4a16-rtn", "weight_scale", lambda w: w[:-1], "shape"),
        ("ct-w4a16-gptq", "weight_scale", lambda w: w * torch.nan, "nan"),
        ("modelopt-fp8", "input_scale", lambda w: w * 0, "scale"),
    ],
)
def test_a_module_that_cannot_serve_is_named(damaged, copy, tensor, change, fault):
    name = f"{MLP}down_proj.{tensor}"
    report = damaged(copy, changing(name, change) if change else lambda tensors: tensors.pop(name))
    assert (report.verdict, [(each.tensor, each.fault) for each in report.findings]) == ("fail", [(name, fault)])


@pytest.mark.parametrize(("value", "verdict"), [(0.0, "pass"), (0.1, "fail")])
def test_a_bias_that_the_model_lacks_must_be_zeros(damaged, value, verdict):
    bias = {f"{MLP}down_proj.bias": torch.full((128,), value).half()}
    assert damaged("gptq-autoround", lambda tensors: tensors.update(bias)).verdict == verdict


def test_a_waiver_covers_a_module(damaged):
    report = damaged("ct-w4a16-gptq", lambda t: t[f"{MLP}up_proj.weight_scale"].mul_(2), allow=[f"{MLP}up_proj.*"])
    assert (report.verdict, len(report.waived)) == ("pass", 1)


@pytest.mark.parametrize("copy", ["ct-fp8-dynamic", "ct-w4a16-awq-asym"])
def test_the_sources_golden_needs_the_source(tmp_path, copy):
    record_golden(CASES / "source", golden := tmp_path / "golden.safetensors")
    alone = verify(CASES / copy, golden=golden)
    assert alone.verdict == "inconclusive" and "--source" in alone.reason
    report = verify(CASES / copy, golden=golden, source=CASES / "source")
    assert report.verdict == "pass" and "<svg" in render_html(report)


@pytest.mark.usefixtures("verdict_only")
def test_the_copys_own_logits_find_a_fault_and_say_whose_they_were_taken_for(damaged):
    golden = CASES / "truth/ct-w4a16-gptq/logits.safetensors"
    report = damaged("ct-w4a16-gptq", lambda t: t[f"{MLP}gate_proj.weight_scale"].mul_(2), golden=golden, source=None)
    assert report.verdict == "fail" and any("give --source" in warning for warning in report.warnings)


@pytest.mark.parametrize("copy", ["gptq-autoround", "bnb-nf4-double", "modelopt-fp8", "gpt-oss-mxfp4"])
@pytest.mark.parametrize(
    "options", [{"to": "hf", "dtype": "float16"}, {"to": "hf", "dequantize": True}, {"dequantize": True}]
)
def test_a_quantised_source_vouches_for_its_export(tmp_path, copy, options):
    convert(CASES / copy, out := tmp_path / "out", **options)
    report = verify(out)
    assert (report.verdict, report.quantization) == ("pass", None)


def test_an_export_is_held_to_its_sources_very_codes(damaged):
    def flip(tensors):
        tensors[f"{MLP}up_proj.qweight"][7, 3] ^= 1

    assert damaged("gptq-autoround", flip, source=CASES / "gptq-autoround").verdict == "fail"


def test_rank_files_are_refused_beside_a_plain_source(tmp_path):
    convert(CASES / "ct-fp8-dynamic", tmp_path / "out")
    with pytest.raises(InputError, match="Verify the quantised `hf` folder against the plain one"):
        verify(tmp_path / "out", source=CASES / "source")


def release(tmp_path, **keys):
    case = {"source": str(CASES / "source"), "converted": str(CASES / "ct-w4a16-gptq")} | keys
    (tmp_path / "release.yaml").write_text(json.dumps({"format": 1, "cases": [{k: v for k, v in case.items() if v}]}))
    return tmp_path / "release.yaml"


@pytest.mark.parametrize(("ceiling", "status"), [(None, "pass"), (0.1, "pass"), ("1e-5", "fail")])
def test_the_gate_takes_a_ceiling_on_kl(tmp_path, ceiling, status):
    assert check(release(tmp_path, max_kl=ceiling)).status == status


def test_the_gate_quantises_and_plants_faults_in_the_codes(tmp_path, monkeypatch):
    monkeypatch.setattr("weightsmith.gate.runner.quantized_faults", lambda source: quantized_faults(source)[::6])
    (case,) = check(release(tmp_path, converted=None, to="mlx", quantize="affine4", max_kl=0.1), mutate=True).cases
    assert case.status == "pass" and {"packing", "scales"} <= {mutant.kind for mutant in case.mutants}


def test_a_ceiling_that_nothing_measured_is_an_error(tmp_path):
    plain = save(tmp_path / "plain", load(CASES / "source"), config_of(CASES / "source"))
    (case,) = check(release(tmp_path, converted=str(plain), max_kl=0.1)).cases
    assert case.status == "error" and "no KL was measured" in case.error
    with pytest.raises(InputError, match="must be a number"):
        check(release(tmp_path, max_kl="low"))


def test_nvfp4_that_the_first_release_dequantised_still_passes(tmp_path):
    """That release divided by the global scale last. With this one, bfloat16 rounds the two orders apart."""
    name, overall = f"{MLP}down_proj", torch.tensor([GLOBAL_SCALE])
    source, _ = quantized(CASES / "source", tmp_path / "source", compressed("tensor_group"), modules=name)
    rewrite(source / "model.safetensors", lambda tensors: tensors.update({f"{name}.weight_global_scale": overall}))
    convert(source, out := tmp_path / "out", to="hf", dequantize=True)
    assert verify(out).verdict == "pass"
    held = load(source)
    codes = torch.stack([held[f"{name}.weight_packed"] & 15, held[f"{name}.weight_packed"] >> 4], -1).flatten(1).long()
    products = FP4[codes % 8] * (1 - 2 * (codes // 8)) * held[f"{name}.weight_scale"].float().repeat_interleave(16, 1)
    rewrite(
        out / "model.safetensors", lambda tensors: tensors.update({f"{name}.weight": (products / overall).bfloat16()})
    )
    assert verify(out).verdict == "fail"
    manifest = json.loads((out / "weightsmith.json").read_text()) | {"written_by": "weightsmith 0.1.0"}
    (out / "weightsmith.json").write_text(json.dumps(manifest))
    assert verify(out).verdict == "pass"


def test_cache_scales_that_are_announced_must_be_there(damaged):
    report = damaged("ct-w4a16-rtn", settings=lambda scheme: scheme.update(kv_cache_scheme=CACHE))
    assert (report.verdict, report.findings[0].tensor) == ("fail", "model.layers.0.self_attn.k_scale")


def test_scales_a_tenth_too_large_show_in_a_table_of_levels(damaged):
    def raise_scales(tensors):
        name = f"{MLP}up_proj.weight.quant_state.bitsandbytes__nf4"
        state = json.loads(bytes(tensors[name].tolist()))
        tensors[name] = torch.tensor(list(json.dumps(state | {"nested_offset": 1.1 * state["nested_offset"]}).encode()))
        tensors[name] = tensors[name].to(torch.uint8)

    assert_named(damaged("bnb-nf4-double", raise_scales), f"{MLP}up_proj.weight.absmax", "scale")
