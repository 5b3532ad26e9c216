import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, config_of, load, rewrite, save, source_of, variant, write_recipe

from weightsmith import InputError, convert, show_recipe

CASES = sorted(path.parent.name for path in GOLDEN.glob("*/source"))
TRIPS = [(case, "vllm", ranks) for case in CASES for ranks in (1, 2)]
TRIPS += [("llama", "vllm", 4), ("llama", "torchtitan", 1), ("plamo2", "vllm-0.8", 1), ("mimo", "vllm-mtp", 2)]


@pytest.mark.parametrize(("case", "layout", "ranks"), TRIPS)
def test_every_target_comes_back(tmp_path, case, layout, ranks):
    convert(source_of(case), tmp_path / "out", to=layout, tp=ranks)
    done = convert(tmp_path / "out", tmp_path / "back", to="hf")
    expected, found = load(source_of(case)), load(tmp_path / "back")
    for name in (name for names in done.not_restored.values() for name in names):
        del expected[name]
    if case == "plamo2":
        for name in [name for name in expected if name.endswith(("norm.weight", "A_log"))]:
            torch.testing.assert_close(found.pop(name), expected.pop(name), rtol=2e-7, atol=2e-7)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("layout", ["vllm", "vllm-0.8"])
@pytest.mark.parametrize("manifest", [True, False])
def test_bfloat16_arithmetic_is_held_in_float32_and_comes_back_in_bfloat16(tmp_path, layout, manifest):
    source = variant("plamo2", tmp_path / "source", lambda t: t.update({k: v.bfloat16() for k, v in t.items()}))
    convert(source, tmp_path / "out", to=layout)
    name, stored = "model.layers.layers.1.post_mlp_norm.weight", load(source)
    assert torch.equal(load(tmp_path / "out")[name], stored[name].float() + 5**-1.5)
    if not manifest:
        (tmp_path / "out/weightsmith.json").unlink()
    convert(tmp_path / "out", tmp_path / "back", to="hf", from_layout=layout)
    torch.testing.assert_close(load(tmp_path / "back"), stored, rtol=0, atol=1e-7)


def test_with_no_manifest_the_default_form_is_written(tmp_path):
    convert(source_of("step3p5-per-expert"), tmp_path / "out")
    (tmp_path / "out/weightsmith.json").unlink()
    convert(tmp_path / "out", tmp_path / "back", to="hf", from_layout="vllm")
    back, source, moe = load(tmp_path / "back"), load(source_of("step3p5-per-expert")), "model.layers.1.moe."
    assert torch.equal(back[moe + "up_proj.weight"][10], source[moe + "experts.10.up_proj.weight"])
    assert (back[moe + "gate.weight"].dtype, back[moe + "router_bias"].dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("case", "key", "lost"),
    [
        ("mimo", "num_nextn_predict_layers", 16),
        ("step3p5", "num_nextn_predict_layers", 17),
        ("aliceai", "mtp_num_hidden_layers", 20),
    ],
)
def test_the_config_agrees_with_what_was_restored(tmp_path, case, key, lost):
    convert(source_of(case), tmp_path / "out")
    assert config_of(tmp_path / "out")[key] == 1
    done = convert(tmp_path / "out", tmp_path / "back", to="hf")
    config = config_of(tmp_path / "back")
    assert (config[key], sum(map(len, done.not_restored.values()))) == (0, lost)
    assert len(config.get("layer_types", range(3))) == config["num_hidden_layers"]


def test_a_draft_alone_says_that_it_is_no_model(tmp_path):
    convert(source_of("mimo"), tmp_path / "out", to="vllm-mtp")
    done = convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert "will not load" in done.warnings[0] and done.serve is None


@pytest.mark.parametrize(
    ("case", "layout", "ranks", "name", "message"),
    [
        ("plamo2", "vllm-0.8", 1, "model.layers.layers.0.mixer.D", "repeated copies must agree"),
        ("llama", "vllm", 1, "lm_head.weight", "padding must be zero"),
        ("llama", "vllm", 1, "model.layers.0.self_attn.attn._k_scale", "must be 1"),
        ("llama", "vllm", 2, "model.norm.weight", "replica on rank 1"),
        ("llama", "vllm", 4, "model.layers.0.self_attn.qkv_proj.weight", "replica on rank 3"),
        ("plamo2", "vllm", 1, "model.layers.layers.0.mixer.A", "expected the negative values"),
    ],
)
def test_what_would_be_lost_stops_the_run(tmp_path, case, layout, ranks, name, message):
    convert(source_of(case), tmp_path / "out", to=layout, tp=ranks)
    rewrite(tmp_path / f"out/model-rank-{ranks - 1}-part-0.safetensors", lambda t: t[name].view(-1)[-1].fill_(3))
    with pytest.raises(InputError, match=message):
        convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_is_undone_by_the_recipe_that_wrote_it(tmp_path):
    recipe, ops = tmp_path / "mine.yaml", "ops: [scale: 2, cast: model]"
    bundled = show_recipe("llama-vllm")["recipes/llama-vllm.yaml"]
    recipe.write_text(bundled.replace("{from: down_proj.weight, shape", f"{{from: down_proj.weight, {ops}, shape"))
    convert(source_of("llama"), tmp_path / "out", recipe=recipe)
    with pytest.raises(InputError, match=r"was written by .*mine.yaml"):
        convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert convert(tmp_path / "out", tmp_path / "back", to="hf", recipe=recipe).warnings == ()
    assert_same_bits(load(tmp_path / "back"), load(source_of("llama")))
    recipe.write_text(bundled)
    assert "is not the same as" in convert(tmp_path / "out", to="hf", recipe=recipe, dry_run=True).warnings[0]
    (tmp_path / "out/weightsmith.json").unlink()
    with pytest.raises(InputError, match="converted already"):
        convert(tmp_path / "out", recipe=recipe, dry_run=True)


def test_going_back_to_a_wider_dtype_does_not_pass_through_the_sources(tmp_path):
    source = save(tmp_path / "source", {"w": torch.ones(2).bfloat16()})
    recipe = write_recipe(tmp_path / "r.yaml", [{"from": "w", "shape": [2], "ops": [{"offset": 1}]}])
    out = convert(source, tmp_path / "out", recipe=recipe).out
    rewrite(out / "model.safetensors", lambda t: t["w"].add_(2**-12))  # As further training would.
    back = convert(out, tmp_path / "back", recipe=recipe, to="hf", dtype="float32").out
    assert load(back)["w"].tolist() == [1 + 2**-12] * 2
