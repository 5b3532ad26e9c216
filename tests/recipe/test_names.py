"""A family's own names, an engine's, and other spellings; and what a family shares with others."""

import re

import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, config_of, load, save, source_of, variant

from weightsmith import InputError, convert, synth
from weightsmith.recipe.library import open_recipe

NEW = "format: 2\narchitectures: [NewForCausalLM]\n"


def respelled(source, folder, *replacements):
    tensors = load(source)
    for pattern, new in replacements:
        tensors = {re.sub(pattern, new, name): tensor for name, tensor in tensors.items()}
    return save(folder, tensors, config_of(source))


def family(tmp_path, text):
    (tmp_path / "new.yaml").write_text(NEW + text)
    return tmp_path / "new.yaml"


def test_published_names_replace_whole_segments_in_one_pass(tmp_path):
    source = variant("llama", tmp_path / "llama", architectures=["NewForCausalLM"])
    renames = [(r"^model\.norm\.", "model.last."), (r"^model\.", "body.model."), (r"\.o_proj\.", ".proj.")]
    text = "extends: llama\npublished: {model: body.model, model.norm: body.model.last, o_proj: proj, proj: never}"
    done = convert(respelled(source, tmp_path / "source", *renames), tmp_path / "out", recipe=family(tmp_path, text))
    plain = convert(source_of("llama"), tmp_path / "plain").out
    assert_same_bits(load(done.out), load(respelled(plain, tmp_path / "expected", *renames)))


def test_a_layout_with_names_of_its_own_ignores_the_published_ones(tmp_path):
    (tmp_path / "flat").mkdir()
    (tmp_path / "flat/layout.yaml").write_text("format: 2")
    (tmp_path / "flat/norm.yaml").write_text("format: 2\nname: norm\nrules: [{from: weight, shape: [4], to: weight}]")
    family(tmp_path, "published: {norm: ln, weight: gain}\nrules: [{block: norm, under: norm}]")
    (tmp_path / "pair.yaml").write_text("format: 2\nfamily: new.yaml\nlayout: ./flat")
    source = save(tmp_path / "source", {"ln.gain": torch.ones(4)}, {"architectures": ["NewForCausalLM"]})
    assert list(load(convert(source, tmp_path / "out", recipe=tmp_path / "pair.yaml").out)) == ["norm.weight"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: llama\npublished: {mlp.up_proj: up}", "would become model.layers.{i}.up.weight, outside its prefix"),
        ("rules: [{block: norm, held: {a: b}}]", "new.yaml:3: `held` would be true of one layout only"),
        ("extends: [llama, parts/nothing]", "found no family parts/nothing"),
    ],
)
def test_a_faulty_name_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_recipe(family(tmp_path, text))


def test_a_base_that_is_extended_twice_counts_once(tmp_path):
    source = variant("qwen2", tmp_path / "source", architectures=["NewForCausalLM"])
    assert convert(source, recipe=family(tmp_path, "extends: [qwen2, llama]"), dry_run=True).tensors > 0


IN_MEMORY = [
    (r"^language_model\.model\.", "model.language_model."),
    (r"^language_model\.lm_head", "lm_head"),
    (r"^(vision_tower|multi_modal_projector)", r"model.\1"),
]


@pytest.mark.parametrize(
    ("case", "replacements"),
    [
        ("gpt2", [("^", "transformer.")]),
        ("opt", [(r"^model\.", "")]),
        ("bert", [("^", "bert."), ("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")]),
        ("xlm-roberta", [("^", "roberta.")]),
        ("gpt-neox", [("^embed_out", "lm_head")]),
        ("gemma3", [*IN_MEMORY, (r"vision_model\.", "")]),
        ("mistral3", IN_MEMORY),
        ("qwen2-vl", [(r"^model\.", "model.language_model."), ("^visual", "model.visual")]),
        ("mixtral", [("block_sparse_moe", "mlp")]),
        ("nemotron-h", [("^backbone", "model")]),
    ],
)
def test_another_spelling_gives_the_same_output_and_comes_back(tmp_path, case, replacements):
    released = GOLDEN / "families" / case / "source"
    source = respelled(released, tmp_path / "source", *replacements)
    done = convert(source, tmp_path / "out")
    assert_same_bits(load(done.out), load(convert(released, tmp_path / "expected").out))
    dropped = {name for names in done.dropped.values() for name in names}
    kept = {name: tensor for name, tensor in load(source).items() if name not in dropped}
    assert_same_bits(load(convert(done.out, tmp_path / "back", to="hf").out), kept)


def test_what_an_engine_omits_is_dropped_and_synth_still_writes_it(tmp_path):
    config = config_of(GOLDEN / "families/mistral3/source") | {"vision_feature_layer": -2}
    source = synth(save(tmp_path / "config", {}, config), tmp_path / "source").out
    (dropped,) = convert(source, dry_run=True).dropped.values()
    assert set(dropped) == {name for name in load(source) if name.startswith("vision_tower.transformer.layers.1.")}
    assert len(dropped) == 9
