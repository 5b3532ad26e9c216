"""The bundled families as a whole: their defaults, what they refuse, their table, and the way to a new one."""

import re
import statistics
from pathlib import Path

import pytest
import torch
import transformers
from folder_tools import GOLDEN, config_of, load, save

from weightsmith import InputError, convert, synth
from weightsmith.checkpoint.config import Config
from weightsmith.plan.expansion import expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.recipe.composing import compose
from weightsmith.recipe.files import LAYOUTS
from weightsmith.recipe.library import all_pairs
from weightsmith.recipe.loading import load_recipe
from weightsmith.recipe.parts import family_paths, read_family, read_layout
from weightsmith.recipe.table import family_table

MODEL_TYPES = {
    architecture: model_type
    for name, table in vars(transformers.models.auto.modeling_auto).items()
    if name.endswith("MAPPING_NAMES")
    for model_type, architecture in reversed(table.items())
    if isinstance(architecture, str)
    and name.startswith(("MODEL_MAPPING", "MODEL_FOR_CAUSAL_LM", "MODEL_FOR_IMAGE_TEXT"))
}


def case(name):
    return GOLDEN / "families" / name / "source"


def edited(name, folder, edit=None, **config):
    tensors = load(case(name))
    return save(folder, edit(tensors) if edit else tensors, config_of(case(name)) | config)


def test_absent_keys_mean_what_the_config_classes_say():
    layout, compared = read_layout(LAYOUTS / "vllm"), 0
    for family in map(read_family, family_paths()):
        bare = {"architectures": family.architectures}
        if config_class := _config_class(family):
            recipe = load_recipe(compose(family, layout, exceptions=False)[0], family.paths[-1])
            assert _shapes(recipe, bare) == _shapes(recipe, config_class().to_dict() | bare), family.name
            compared += 1
    assert compared > 40


def _config_class(family):
    """Importing a model's code takes much longer than importing its config."""
    guesses = [family.name.replace("-", "_").replace(".", "_"), family.name.removesuffix("-masked-lm")]
    model_type = next((name for name in guesses if name in transformers.CONFIG_MAPPING), None)
    model_type = model_type or MODEL_TYPES.get(family.architectures[0])
    return transformers.CONFIG_MAPPING[model_type] if model_type and family.name != "step3p5" else None


def _shapes(recipe, raw):
    config = Config.of(raw, Path("config.json"))
    found = expand(recipe, root_scope(recipe, config, "BF16"), "BF16", prefer(lambda _: ()))
    return {part.names[-1]: part.shape for mapping in found.mappings for part in mapping.sources}


@pytest.mark.parametrize(
    ("name", "config", "options", "message"),
    [
        ("gemma2", {"tie_word_embeddings": False}, {}, "no head but its embedding"),
        ("deepseek-v3", {"topk_method": "greedy"}, {}, "sets topk_method to noaux_tc"),
        ("minimax-m2", {"use_routing_bias": None}, {}, "sets use_routing_bias"),
        ("llama4-text", {"moe_layers": [0]}, {}, "interleave_moe_layer_step"),
        ("olmo2", {}, {"tp": 6}, "needs key heads of its own"),
        ("nemotron-h", {}, {"tp": 4}, r"in_proj.weight has a part of 2 pieces; .* can take are 1, 2$"),
        ("mamba2", {}, {"pp": 2}, "has not been checked"),
        ("glm4-moe", {}, {"pp": 2}, "stage 0 of 2 would have none"),
        ("deepseek-v2", {}, {"to": "vllm-mtp"}, "for a model with drafts"),
    ],
)
def test_what_the_engine_cannot_load_is_refused_with_the_reason(tmp_path, name, config, options, message):
    with pytest.raises(InputError, match=message):
        convert(edited(name, tmp_path, **config), dry_run=True, **options)


def test_phi_is_refused_by_its_heads_bias_and_can_still_be_made(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = save(tmp_path / "config", {}, {"architectures": ["PhiForCausalLM"], "vocab_size": 9, **sizes})
    source = synth(config, tmp_path / "source").out
    assert load(source)["lm_head.bias"].shape == (9,)
    with pytest.raises(InputError, match=r"lm_head\.bias"):
        convert(source, dry_run=True)


def test_a_wrappers_head_is_tied_by_the_outer_config(tmp_path):
    text = config_of(case("qwen3.5"))["text_config"] | {"tie_word_embeddings": True}
    with pytest.raises(InputError, match="Give both one tie_word_embeddings"):
        convert(edited("qwen3.5", tmp_path / "inner", text_config=text), dry_run=True)
    with pytest.raises(InputError, match=r"lm_head\.weight differs .* the model's default"):
        convert(edited("mistral3", tmp_path / "absent", tie_word_embeddings=None), tmp_path / "out")


def test_a_head_that_the_engine_never_ties_is_written_twice(tmp_path):
    def headless(tensors):
        return {name: tensor for name, tensor in tensors.items() if name != "lm_head.weight"}

    out = load(convert(edited("gpt-oss", tmp_path / "source", headless, tie_word_embeddings=True), tmp_path / "o").out)
    assert torch.equal(out["lm_head.weight"], out["model.embedding.weight"])


def test_qwen2_vl_takes_a_flat_config_with_either_rope_type(tmp_path):
    nested = config_of(case("qwen2-vl"))
    flat = nested.pop("text_config") | nested | {"rope_parameters": None, "rope_theta": 5000}
    for rope in ({"type": "mrope"}, {"type": "mrope", "rope_type": "default"}):
        source = save(tmp_path, load(case("qwen2-vl")), flat | {"rope_scaling": rope | {"mrope_section": [2, 1, 1]}})
        assert convert(source, dry_run=True).tensors == convert(case("qwen2-vl"), dry_run=True).tensors


def test_cohere_2_obeys_a_stated_head_size(tmp_path):
    config = transformers.AutoConfig.for_model(**config_of(case("cohere2")) | {"head_dim": 20})
    transformers.Cohere2ForCausalLM(config).save_pretrained(tmp_path / "source")
    out = load(convert(tmp_path / "source", tmp_path / "out").out)
    assert out["model.layers.0.self_attn.o_proj.weight"].shape == (48, 120)


def test_a_part_of_size_zero_may_be_stored(tmp_path):
    def emptied(tensors):
        return {name: tensor[:0] if "shared_experts" in name else tensor for name, tensor in tensors.items()}

    done = convert(edited("deepseek-v2", tmp_path / "empty", emptied, n_shared_experts=0), dry_run=True)
    assert len(done.dropped["it holds no values"]) == 3
    with pytest.raises(InputError, match=r"unclaimed: \S+shared_experts"):
        convert(edited("deepseek-v2", tmp_path / "full", n_shared_experts=0), dry_run=True)


def test_the_table_in_the_docs_is_current():
    docs = (GOLDEN.parent / "docs/families.md").read_text()
    assert family_table(all_pairs()) in docs, "paste the output of `weightsmith recipe list` into docs/families.md"
    assert statistics.median(len(path.read_text().splitlines()) for path in family_paths()) < 40


@pytest.mark.parametrize(("name", "prefix"), [("phi3", ""), ("deepseek-v3", ""), ("gemma2", "wrapped.")])
def test_a_model_with_no_family_is_told_what_works_and_where_to_start(tmp_path, name, prefix):
    def moved(tensors):
        return {prefix + name: tensor for name, tensor in tensors.items()}

    source = edited(name, tmp_path, moved, architectures=["LlamaLikeForCausalLM"], model_type="llama")
    with pytest.raises(InputError, match=re.escape(f"extends: {name},")) as refusal:
        convert(source, dry_run=True)
    assert all(word in str(refusal.value) for word in ("--to hf", "`verify`", "`diff`"))
    assert "MistralForCausalLM" not in str(refusal.value)
