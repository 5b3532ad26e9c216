"""Models that only transformers has. Expected outputs come from its ordinary load."""

import functools
import shutil

import pytest
import torch
import transformers
from folder_tools import config_of, load, rewrite, save, source_of
from other_models import IDS, MODELS, TEXT, build, outside_golden
from quantized_tools import compressed, fp8, quantized
from safetensors.torch import load_file, save_file

from weightsmith import InputError, convert, record_golden, record_module, verify
from weightsmith.reference import blocks, reader
from weightsmith.reference.storage import Storage
from weightsmith.reports.text import render_text
from weightsmith.support.folding import template_of

ATTENTION = "model.layers.1.self_attn"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def make(kind):
        """(the model, our golden, transformers' own)"""
        root = tmp_path_factory.mktemp(kind)
        record_golden(build(kind, root / "model"), root / "ours", tokens=12 if "input_ids" in MODELS[kind][2] else None)
        return root / "model", root / "ours", outside_golden(kind, root / "model", root / "theirs")

    return make


def changed(source, folder, name, change):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    rewrite(folder / "model.safetensors", lambda tensors: tensors.update({name: change(tensors[name]).contiguous()}))
    return folder


def nudged(values):
    return values + torch.randn(values.shape, generator=torch.Generator().manual_seed(0)) * values.std() / 5


@pytest.mark.parametrize("kind", MODELS)
def test_it_computes_what_an_ordinary_load_computes(made, kind):
    source, ours, theirs = made(kind)
    report = verify(source, golden=theirs)
    assert (report.verdict, set(report.inputs)) == ("pass", set(MODELS[kind][2])) and report.relative_error < 1e-5
    report = verify(source, golden=ours)
    assert (report.verdict, report.bit_identical, report.unexercised) == ("pass", True, ())
    assert set(report.inputs) >= set(MODELS[kind][2]), "our own input must reach each tower"


@pytest.mark.sweep(keep=lambda kind: kind in ("experts", "fused", "translator", "vision", "multimodal"))
@pytest.mark.parametrize("kind", MODELS)
def test_a_fault_in_any_matrix_is_named_as_the_file_names_it(made, kind, tmp_path):
    source, ours, _ = made(kind)
    for name in {template_of(name): name for name, each in load(source).items() if each.ndim > 1}.values():
        report = verify(changed(source, tmp_path, name, nudged), golden=ours)
        assert (report.verdict, [finding.tensor for finding in report.findings]) == ("fail", [name])


@pytest.mark.parametrize(
    ("kind", "name", "place"),
    [
        ("multimodal", "model.visual.blocks.1.attn.proj.weight", (1, "vision attention")),
        ("multimodal", "model.language_model.layers.1.self_attn.o_proj.weight", (1, "attention")),
        ("audio", "model.encoder.layers.0.self_attn.v_proj.weight", (0, "encoder attention")),
        ("audio", "model.decoder.layers.1.encoder_attn.out_proj.weight", (1, "cross attention")),
        ("vision", "vit.encoder.layer.1.attention.attention.key.weight", (1, "attention")),
        ("encoder", "pooler.dense.weight", (None, "head")),
    ],
)
def test_a_repair_is_confirmed_in_its_block(made, kind, name, place, tmp_path):
    source, ours, theirs = made(kind)
    folder, suspect = changed(source, tmp_path, name, torch.t), {"tensor": name, "fault": "transposed"}
    report = verify(folder, golden=ours)
    assert (report.suspects, report.first_divergence) == ([suspect | {"confirmed": True}], place)
    assert report.findings[0].error > 0.01 and report.findings[0].repaired_error < 1e-5
    assert verify(folder, golden=theirs, source=source).suspects[0] == suspect | {"confirmed": True}


def paired(values, size):
    return values.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)


@pytest.mark.sweep(keep=lambda kind, fault: kind == "fused" or fault != "rope_permutation")  # Each fault once.
@pytest.mark.parametrize(
    ("kind", "name", "change", "fault"),
    [
        ("fused", "model.layers.1.mlp.gate_up_proj.weight", lambda w: w.roll(40, 0), "parts_swapped"),
        ("fused", f"{ATTENTION}.qkv_proj.weight", lambda w: torch.cat([w[:48], w[72:], w[48:72]]), "parts_swapped"),
        (
            "fused",
            f"{ATTENTION}.qkv_proj.weight",
            lambda w: torch.cat([paired(w[:72], 12), w[72:]]),
            "rope_permutation",
        ),
        ("experts", f"{ATTENTION}.k_proj.weight", lambda w: paired(w, 12), "rope_permutation"),
        (
            "multimodal",
            "model.language_model.layers.0.self_attn.q_proj.weight",
            lambda w: paired(w, 12),
            "rope_permutation",
        ),
        (
            "multimodal",
            "model.visual.blocks.0.attn.qkv.weight",
            lambda w: w.view(3, 2, 12, -1).transpose(0, 1).flatten(0, 2),
            "interleaved",
        ),
        ("capped", "model.layers.1.pre_feedforward_layernorm.weight", lambda w: w + 1, "offset"),
    ],
)
def test_the_usual_mistakes_are_confirmed_from_either_golden(made, kind, name, change, fault, tmp_path):
    source, *goldens = made(kind)
    for golden in goldens[: 1 if ".visual." in name else 2]:  # From logits alone, that search takes long.
        report = verify(changed(source, tmp_path, name, change), golden=golden)
        assert report.suspects[0] == {"tensor": name, "fault": fault, "confirmed": True}


def test_an_expert_is_named_by_its_own_tensor_though_no_token_reaches_it(tmp_path):
    source = build("experts", tmp_path / "source", num_local_experts=12)
    record_golden(source, golden := tmp_path / "golden", tokens=[5, 6])
    idle = min(set(range(12)) - set(load_file(golden)["experts/1.mlp"].flatten().tolist()))
    name = f"model.layers.1.block_sparse_moe.experts.{idle}.w3.weight"
    report = verify(changed(source, tmp_path / "copy", name, torch.neg), golden=golden)
    assert (report.relative_error, report.suspects) == (0, [{"tensor": name, "fault": "sign", "confirmed": True}])


def test_a_tie_between_experts_follows_our_golden_and_is_no_fault_against_logits(made, tmp_path):
    router = "model.layers.0.block_sparse_moe.gate.weight"
    source = changed(made("experts")[0], tmp_path / "source", router, lambda w: w[:1].expand_as(w))
    record_golden(source, tmp_path / "ours", tokens=12)
    tipped = changed(source, tmp_path / "tipped", router, lambda w: w * (1 + 3e-7 * torch.arange(5)[:, None]))
    assert verify(tipped, golden=tmp_path / "ours").relative_error < 1e-5
    report = verify(tipped, golden=outside_golden("experts", source, tmp_path / "theirs"))
    assert report.verdict == "inconclusive" and "tie" in report.reason


def test_no_read_grows_with_the_vocabulary_or_the_experts(tmp_path, monkeypatch):
    source = build("experts", tmp_path / "source", vocab_size=3000, num_local_experts=16)
    golden, sizes, fill = outside_golden("experts", source, tmp_path / "golden"), [], Storage.fill
    monkeypatch.setitem(reader._SLICE_ELEMENTS, "cpu", 128 * 48)
    monkeypatch.setattr(Storage, "fill", lambda self, out, *rest: (sizes.append(out.numel()), fill(self, out, *rest)))
    with torch.profiler.profile(profile_memory=True) as profile:
        record_golden(source, tmp_path / "ours", tokens=12)
    assert max(event.self_cpu_memory_usage for event in profile.events() if "::" in event.name) < 16 * 40 * 48 * 4
    assert verify(source, golden=golden).verdict == "pass" and max(sizes) == 128 * 48


@pytest.mark.usefixtures("verdict_only")
def test_a_golden_may_hold_several_runs_and_each_counts(made, tmp_path):
    source, _, theirs = made("multimodal")
    text = dict.fromkeys(["mm_token_type_ids", "pixel_values", "image_grid_thw"]) | {"input_ids": IDS}
    alone = load_file(outside_golden("multimodal", source, tmp_path / "text", **text))
    save_file(alone | {f"image.{name}": each for name, each in load_file(theirs).items()}, tmp_path / "both")
    folder = changed(source, tmp_path / "copy", "model.visual.blocks.1.attn.proj.weight", torch.t)
    report = verify(folder, golden=tmp_path / "text")
    assert report.verdict == "pass" and "such as model.visual." in report.unexercised[0]
    assert [verify(each, golden=tmp_path / "both").verdict for each in (source, folder)] == ["pass", "fail"]


def test_another_models_golden_is_refused(made):
    for kind, other in (("vision", "encoder"), ("encoder", "vision"), ("reward", "fused"), ("classifier", "reward")):
        with pytest.raises(InputError, match=r"another model's|none of this model's inputs"):
            verify(made(kind)[0], golden=made(other)[2])


def test_the_report_says_what_was_run(made):
    assert "Ran pixel_values on cpu" in render_text(verify(made("vision")[0], golden=made("vision")[1]))


@pytest.mark.parametrize("settings", [fp8((8, 8)), compressed("channel"), compressed("tensor_group")])
def test_a_quantised_model_is_run_on_the_weights_that_it_stands_for(settings, tmp_path):
    plain = build("experts", tmp_path / "plain", intermediate_size=32)
    source, values = quantized(plain, tmp_path / "source", settings, r"(_proj|w[123])$")
    golden = outside_golden("experts", save(plain, values), tmp_path / "golden")
    assert verify(source, golden=golden).verdict == "pass"
    name = next(name for name in load(source) if "experts.3.w2.weight_scale" in name)
    copy = changed(source, tmp_path / "copy", name, lambda scale: (2 * scale.float()).to(scale.dtype))
    assert verify(copy, source=source, tokens=8).suspects[0]["tensor"] == name


@pytest.mark.parametrize("kind", ["plain", "quantised", "cast", "another layout"])
def test_transformers_is_the_oracle_of_a_bundled_family_in_any_form(kind, tmp_path, monkeypatch):
    source = source_of("llama")
    if kind == "quantised":
        source, _ = quantized(source, tmp_path / "source", fp8())
    if kind == "another layout":
        source = convert(source, tmp_path / "source", to="torchtitan").out
    out = convert(source, tmp_path / "out", dtype="float16" if kind == "cast" else None).out
    report = verify(out, tokens=8)
    assert (report.verdict, report.oracle[:12]) == ("pass", "transformers")
    monkeypatch.setattr(blocks, "silu", lambda x: x)
    assert verify(out, tokens=8).verdict == "fail", "a mistake in our equations must not cancel itself"


def test_a_draft_layer_is_compared_though_transformers_drops_it(made, tmp_path):
    tensors = load(made("experts")[0])
    tensors |= {n.replace("layers.1.", "layers.2."): each + 1 for n, each in tensors.items() if "layers.1." in n}
    source = save(tmp_path / "source", tensors, config_of(made("experts")[0]) | {"num_nextn_predict_layers": 1})
    assert verify(source, golden=made("experts")[2]).verdict == "pass"
    name = "model.layers.2.block_sparse_moe.experts.4.w1.weight"
    assert verify(changed(source, tmp_path / "copy", name, nudged), source=source).suspects[0]["tensor"] == name


SPLIT = """
def apart(binding):
    binding.split("self_attn.qkv_proj.weight", *(f"self_attn.{part}.weight" for part in "qkv"))

def register(registry):
    registry.add_layout("Phi3ForCausalLM", "apart", apart)
"""


@pytest.mark.parametrize("part", "qkv")
def test_a_fault_is_named_in_its_own_piece_of_a_weight(made, part, tmp_path):
    source, ours, _ = made("fused")
    tensors = load(source)
    for name in [name for name in tensors if "qkv_proj" in name]:
        pieces = zip("qkv", tensors.pop(name).split([48, 24, 24]), strict=True)
        tensors |= {name.replace("qkv_proj", own): piece for own, piece in pieces}
    save(shutil.copytree(source, tmp_path / "right"), tensors)
    (tmp_path / "apart.py").write_text(SPLIT)
    options, name = {"layout": "apart", "plugin": tmp_path / "apart.py", "golden": ours}, f"{ATTENTION}.{part}.weight"
    assert verify(tmp_path / "right", **options).verdict == "pass"
    wrong = changed(tmp_path / "right", tmp_path / "wrong", name, nudged)
    assert [suspect["tensor"] for suspect in verify(wrong, source=source, **options).suspects] == [name]
    assert name in [suspect["tensor"] for suspect in verify(wrong, **options).suspects]


@pytest.mark.parametrize(
    ("kind", "entries", "reason"),
    [
        ("reward", {"input_ids": IDS, "logprobs": torch.zeros(1, 1)}, "logprobs are of one label"),
        ("vision", {"pixel_values": torch.full((1, 3, 8, 8), torch.nan), "logits": torch.ones(1, 7)}, "holds NaN"),
    ],
)
def test_a_golden_that_could_show_nothing_is_refused(made, kind, entries, reason, tmp_path):
    save_file(entries, tmp_path / "golden")
    with pytest.raises(InputError, match=reason):
        verify(made(kind)[0], golden=tmp_path / "golden")


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_one_narrow_logit_raises_no_alarm(made, stored, tmp_path):
    model = transformers.Qwen2ForSequenceClassification.from_pretrained(made("reward")[0], dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "narrow")
    verdicts = set()
    for seed in range(8):
        tokens = torch.randint(3, 80, (1, 30), generator=torch.Generator().manual_seed(seed))
        save_file({"input_ids": tokens, "logits": model(tokens).logits.detach().to(stored)}, tmp_path / "golden")
        verdicts.add(verify(tmp_path / "narrow", golden=tmp_path / "golden").verdict)
    assert "pass" in verdicts and "fail" not in verdicts


def test_a_tied_weight_goes_by_the_one_name_that_the_file_has(made, tmp_path):
    source, ours, theirs = made("translator")
    assert not any("shared.weight" in text for text in verify(source, golden=theirs).unexercised)
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    rewrite(tmp_path / "model.safetensors", lambda t: t.update({"lm_head.weight": t["shared.weight"].flip(0)}))
    assert "must equal shared.weight" in verify(tmp_path, golden=ours).findings[0].explanation


def test_convolutions_ahead_of_as_many_layers_are_not_the_main_ones(tmp_path):
    sizes = TEXT | {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes)).eval()
    model.save_pretrained(tmp_path / "model")
    record_module(model, tmp_path / "golden", {"input_values": torch.randn(1, 400)}, layers="wav2vec2.encoder.layers")
    assert verify(tmp_path / "model", golden=tmp_path / "golden").verdict == "pass"
