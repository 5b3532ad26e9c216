"""The bindings and the recipes are written apart, so each checks the other on configs that no case has."""

import json

import pytest
import torch
from folder_tools import GOLDEN, config_of, load, rewrite, save, source_of, variant
from safetensors.torch import save_file

from weightsmith import verify
from weightsmith.conversion.api import convert
from weightsmith.conversion.synth import synth
from weightsmith.support.errors import InputError
from weightsmith.verification.record import record_golden

STEP_DEFAULTS = dict.fromkeys(["partial_rotary_factors", "swiglu_limits", "yarn_only_types", "sliding_window"])
BRANCHES = [
    ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}, ["vllm/4"]),
    ("qwen3-moe", {"attention_bias": True, "tie_word_embeddings": True, "num_hidden_layers": 2}, ["vllm/2"]),
    ("mimo", {"tie_word_embeddings": True, "num_nextn_predict_layers": 2}, ["vllm/1", "vllm-mtp/2"]),
    ("plamo2", {"torch_dtype": "bfloat16", "tie_word_embeddings": False}, ["vllm/2", "vllm-0.8/1"]),
    ("plamo2", {"num_key_value_heads": 1, "mamba_step": 4, "num_hidden_layers": 2}, ["vllm/2"]),
    ("plamo2", {"mamba_enabled": False, "num_hidden_layers": 2, "full_attention_idx": None}, ["vllm/1"]),
    ("step3p5", {"use_head_wise_attn_gate": False, "moe_layers_enum": "0,2", "rope_theta": 1e4}, ["vllm/2"]),
    ("step3p5", STEP_DEFAULTS | {"attention_other_setting": None, "num_hidden_layers": 3}, ["vllm/4"]),
    ("aliceai", {"layer_types": None, "num_hidden_layers": 4, "block_attn_res_block_size": 1}, ["vllm/2"]),
]


@pytest.mark.parametrize(("case", "changes", "targets"), BRANCHES)
def test_conversions_of_other_configs_pass_and_come_back(tmp_path, case, changes, targets):
    config = {key: value for key, value in (config_of(source_of(case)) | changes).items() if value is not None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    synth(tmp_path / "config.json", tmp_path / "source")
    record_golden(tmp_path / "source", tmp_path / "golden", tokens=24)
    for layout, ranks in (target.split("/") for target in targets):
        convert(tmp_path / "source", tmp_path / layout, to=layout, tp=int(ranks))
        assert verify(tmp_path / layout, golden=tmp_path / "golden").verdict == "pass"
    convert(tmp_path / "vllm", tmp_path / "back", to="hf")
    assert verify(tmp_path / "back", golden=tmp_path / "golden").verdict == "pass"
    assert verify(tmp_path / "back", tokens=8).verdict == "pass"


def fp8(weight, rows, columns):
    """(codes, scales, the weight that they stand for), with one scale for each block."""
    scales = torch.rand(-(-len(weight) // rows), -(-weight.shape[1] // columns)) / 50 + 0.01
    spread = torch.kron(scales, torch.ones(rows, columns))[: len(weight), : weight.shape[1]]
    codes = (weight.float() / spread).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def nvfp4(weight):
    nibbles = torch.randint(0, 16, weight.shape, dtype=torch.uint8)
    scales = (torch.rand(len(weight), weight.shape[1] // 16) + 0.5).to(torch.float8_e4m3fn)
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[(nibbles & 7).long()] * (1 - 2 * (nibbles >> 3).float())
    joined = scales.float() / torch.tensor([37.0])
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales, values * joined.repeat_interleave(16, 1)


def quantized_pair(folder, strategy):
    """A Qwen2 with every projection quantised, and the golden of the same weights multiplied out by hand."""
    torch.manual_seed(0)
    plain, packed = load(source_of("qwen2")), load(source_of("qwen2"))
    for name in [name for name in plain if name.endswith("proj.weight") and "down" not in name]:
        weight = packed.pop(name)
        if strategy == "tensor_group":
            packed[f"{name}_packed"], packed[f"{name}_scale"], plain[name] = nvfp4(weight)
            packed[f"{name}_global_scale"] = torch.tensor([37.0])
        else:
            block = {"tensor": weight.shape, "channel": (1, weight.shape[1]), "block": (8, 32)}[strategy]
            packed[name], scales, plain[name] = fp8(weight, *block)
            packed[f"{name}_scale"] = scales.flatten() if strategy == "tensor" else scales
        packed[name.replace("weight", "input_global_scale" if strategy == "tensor_group" else "input_scale")] = (
            torch.ones(1)
        )
    bits, form = (4, "nvfp4-pack-quantized") if strategy == "tensor_group" else (8, "float-quantized")
    weights = {"type": "float", "num_bits": bits, "strategy": strategy, "group_size": 16, "block_structure": [8, 32]}
    inputs = {"type": "float", "num_bits": bits, "strategy": "tensor", "dynamic": False}
    groups = {"all": {"targets": ["Linear"], "weights": weights, "input_activations": inputs}}
    scheme = {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}
    scheme["ignore"] = ["lm_head", "re:.*down_proj"]
    config = config_of(source_of("qwen2"))
    record_golden(save(folder / "plain", plain, config), folder / "golden", tokens=16)
    return save(folder / "quantized", packed, config | {"quantization_config": scheme}), folder / "golden"


@pytest.mark.parametrize("strategy", ["tensor", "channel", "block", "tensor_group"])
def test_quantised_projections_are_multiplied_out(tmp_path, strategy):
    source, golden = quantized_pair(tmp_path, strategy)
    assert verify(source, golden=golden).verdict == "pass"
    convert(source, tmp_path / "out", tp=2)
    assert verify(tmp_path / "out", golden=golden).verdict == "pass"
    convert(source, tmp_path / "plain-out", dequantize=True)
    report = verify(tmp_path / "plain-out", tokens=8)
    assert (report.verdict, report.tolerance) == ("pass", 1e-4)


def test_a_lost_input_scale_fails_though_the_maths_never_reads_it(tmp_path):
    source, _ = quantized_pair(tmp_path, "tensor")
    convert(source, tmp_path / "out")
    rewrite(
        next((tmp_path / "out").glob("*.safetensors")), lambda t: t.pop("model.layers.1.self_attn.o_proj.input_scale")
    )
    assert [finding.fault for finding in verify(tmp_path / "out", tokens=8).findings] == ["scale_lost"]


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        (lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"]}), "pass"),
        (lambda t: t.update({"lm_head.weight": t.pop("model.embed_tokens.weight")}), "pass"),
        (lambda t: t.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)}), "pass"),
        (lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"] * 2}), "fail"),
        (lambda t: t.update({"model.layers.0.self_attn.q_proj.bias": torch.ones(128)}), "fail"),
        (lambda t: t.update({f"module.{name}": t.pop(name) for name in list(t)}), "fail"),
    ],
)
def test_hf_tolerates_what_transformers_does_and_no_more(tmp_path, edit, verdict):
    assert verify(variant("llama", tmp_path, edit), golden=GOLDEN / "llama/expected.safetensors").verdict == verdict


def test_engine_warnings_follow_the_config(tmp_path):
    def warnings(case, **config):
        convert(variant(case, tmp_path / "source", **config), tmp_path / "out", overwrite=True)
        return " ".join(verify(tmp_path / "out", tokens=4).warnings)

    assert "window of 11 keys" in (both := warnings("plamo2"))
    assert "rope_local_theta" in both
    assert warnings("plamo2", rope_local_theta=50000, sliding_window=12, full_attention_idx=[]) == ""
    assert "width per rank is 40" in warnings("qwen3-moe")


def test_a_draft_needs_the_main_models_state(tmp_path):
    convert(source_of("mimo"), tmp_path / "draft", to="vllm-mtp")
    expected = load(GOLDEN / "mimo", "expected.safetensors")
    save_file({name: expected[name] for name in ("input_ids", "logits", "mtp_logits")}, tmp_path / "golden")
    report = verify(tmp_path / "draft", golden=tmp_path / "golden")
    assert report.verdict == "pass"
    assert any("the source was checked against the golden" in warning for warning in report.warnings)
    (tmp_path / "draft" / "weightsmith.json").unlink()
    with pytest.raises(InputError, match=r"hidden\.2"):
        verify(tmp_path / "draft", golden=tmp_path / "golden", layout="vllm-mtp")
