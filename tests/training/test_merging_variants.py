"""Variants and architectures made with peft. The merged folder must compute what the unmerged peft model does."""

import json
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file

from weightsmith import InputError, convert, verify
from weightsmith.plan.merging import interleaved

GOLDEN = Path(__file__).parents[2] / "golden"
SIZES = {"vocab_size": 67, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = torch.tensor([[3, 9, 66, 4, 21, 5, 9, 40, 11, 2, 30, 17]])
EXPERTS = ["experts.down_proj", "experts.gate_up_proj"]
sweep = pytest.mark.sweep


def llama(**changes):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES | {"intermediate_size": 48} | changes))


def tied():
    return llama(tie_word_embeddings=True)


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, n_positions=67))


def golden(name, **changes):
    def make():
        config = transformers.AutoConfig.from_pretrained(GOLDEN / name / "source", **changes)
        return getattr(transformers, config.architectures[0])(config)

    return make


def trained(make, folder, settings, *, kind=None, rows=None, **saving):
    """A peft model whose every trainable value has moved, with its base saved in `folder`."""
    torch.manual_seed(0)
    base = make()
    with torch.no_grad():
        for parameter in base.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    base.save_pretrained(folder / "base", **saving)
    base = (kind or type(base)).from_pretrained(folder / "base", dtype=torch.float32)
    if rows:
        base.resize_token_embeddings(rows, mean_resizing=False)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        model = get_peft_model(base, LoraConfig(r=4, lora_alpha=6, **settings) if type(settings) is dict else settings)
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.add_(0.1 * torch.randn_like(parameter))
        model.save_pretrained(folder / "adapter")
    return model.eval()


def outputs(model, inputs):
    with torch.no_grad():
        return model(**inputs or {"input_ids": TOKENS})[0]


def require_the_same(model, folder, inputs=None, source="adapter"):
    convert(folder / source, folder / "out", to="hf")
    kind = type(model.get_base_model())
    merged, report = kind.from_pretrained(folder / "out", dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"]
    expected = outputs(model, inputs)
    assert (outputs(merged, inputs) - expected).abs().max() < 1e-4 * expected.abs().max()
    assert not torch.allclose(outputs(kind.from_pretrained(folder / "base"), inputs)[..., :9], expected[..., :9])
    assert verify(folder / "out", source=folder / source, weights_only=True).verdict == "pass"
    return json.loads((folder / "out/config.json").read_text())


def on(*modules, **settings):
    return {"target_modules": list(modules), **settings}


VARIANTS = {
    "wide": (lambda: llama(hidden_size=288, intermediate_size=1400), {"target_modules": "all-linear"}),
    "dora-everywhere": (llama, on("embed_tokens", "lm_head", "up_proj", use_dora=True, use_rslora=True)),
    "some-layers": (llama, on("q_proj", "v_proj", layers_to_transform=[1], exclude_modules=["v_proj"])),
    "rows-of-both": (llama, on("q_proj", trainable_token_indices={"embed_tokens": [9, 3], "lm_head": [5]})),
    "conv1d-dora": (gpt2, on("c_proj", "c_fc", use_dora=True)),
    "square-conv1d-and-a-head": (gpt2, on("attn.c_proj", "lm_head")),
    "mixtral": (golden("families/mixtral"), {"target_modules": "all-linear"}),
    "square-turned-experts": (
        golden("families/gpt-oss", hidden_size=32, intermediate_size=32),
        on(target_parameters=EXPERTS[:1]),
    ),
    "renamed-and-untied": (golden("families/gemma3"), on("q_proj", "lm_head")),
}


@pytest.mark.parametrize(("make", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_a_variant(make, settings, tmp_path):
    require_the_same(trained(make, tmp_path, settings), tmp_path)


TIES = {
    "embedding": (on("embed_tokens"), None, False),
    "both-apart": (on("embed_tokens", "lm_head"), None, False),
    "both-together": (on("embed_tokens", ensure_weight_tying=True), None, True),
    "saved-head": (on("q_proj", modules_to_save=["lm_head"]), None, False),
    "saved-embedding": (on("q_proj", modules_to_save=["embed_tokens"]), None, False),
    "rows": (on("q_proj", trainable_token_indices=[9, 3, 66]), None, True),
    "rows-of-the-head": (on("q_proj", trainable_token_indices={"lm_head": [9]}), None, False),
    "rows-apart": (on("q_proj", trainable_token_indices={"embed_tokens": [3], "lm_head": [9]}), None, False),
    "resized": (on("q_proj"), 72, True),
    "resized-rows": (on("q_proj", trainable_token_indices=[70, 9]), 72, True),
    "resized-under-the-head": (on("lm_head"), 72, False),
    "resized-and-saved": (on("q_proj", modules_to_save=["embed_tokens"]), 72, False),
}


@pytest.mark.parametrize(("settings", "rows", "stays"), TIES.values(), ids=TIES)
def test_a_tie_stays_only_if_both_sides_end_up_equal(settings, rows, stays, tmp_path):
    config = require_the_same(trained(tied, tmp_path, settings, rows=rows), tmp_path)
    assert (config["tie_word_embeddings"], config["vocab_size"]) == (stays, rows or 67)


WHOLE = {
    "dora": (llama, on("q_proj", "embed_tokens", use_dora=True, modules_to_save=["norm"])),
    "saved-head": (tied, on("q_proj", modules_to_save=["lm_head"])),
    "rows": (tied, on("q_proj", trainable_token_indices={"embed_tokens": [9, 3]})),
    "pissa": (llama, on("q_proj", init_lora_weights="pissa")),
    "experts": (golden("families/olmoe"), on("q_proj", target_parameters=EXPERTS)),
}


@pytest.mark.parametrize(("make", "settings"), WHOLE.values(), ids=WHOLE)
def test_a_whole_peft_model(make, settings, tmp_path):
    model, whole = trained(make, tmp_path, settings), tmp_path / "whole"
    model.config.save_pretrained(whole)
    model.peft_config["default"].save_pretrained(whole)
    save_file({name: each.clone() for name, each in model.state_dict().items()}, whole / "model.safetensors")
    require_the_same(model, tmp_path, source="whole")


def test_experts_that_are_stored_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(interleaved, "_GROUP_BYTES", 2000)  # A few experts to a group.
    settings = on(target_parameters=EXPERTS, alpha_pattern={"experts.down_proj": 20}, rank_pattern={"gate_up_proj": 2})
    require_the_same(trained(golden("families/olmoe"), tmp_path, settings, save_original_format=False), tmp_path)


@pytest.mark.parametrize("dora", [False, True])
def test_convolutions(dora, tmp_path):
    config = transformers.SiglipVisionConfig(**SIZES, intermediate_size=48, image_size=12, patch_size=4)
    targets = ["patch_embedding", "q_proj"] + ["head.attention"] * (not dora)
    model = trained(lambda: transformers.SiglipVisionModel(config), tmp_path, on(*targets, use_dora=dora))
    with torch.no_grad():
        pixels = torch.randn(2, 3, 12, 12)
        convert(tmp_path / "adapter", tmp_path / "out", to="hf")
        merged = transformers.SiglipVisionModel.from_pretrained(tmp_path / "out")
        assert torch.allclose(merged(pixels).pooler_output, model(pixel_values=pixels).pooler_output, atol=1e-4)


def test_a_base_without_the_prefix_and_an_adapter_without_it(tmp_path):
    body = trained(llama, tmp_path / "a", on("q_proj"), kind=transformers.LlamaModel)
    require_the_same(body, tmp_path / "a")
    whole = trained(lambda: gpt2().transformer, tmp_path / "b", on("c_attn"), kind=transformers.GPT2LMHeadModel)
    require_the_same(whole, tmp_path / "b")


def test_a_task_head_needs_a_base_that_has_one(tmp_path):
    kind = transformers.LlamaForSequenceClassification
    model = trained(llama, tmp_path, on("q_proj", task_type="SEQ_CLS"), kind=kind)
    with pytest.raises(InputError, match="AutoModelForSequenceClassification"):
        convert(tmp_path / "adapter", tmp_path / "out", to="hf")
    kind.from_pretrained(tmp_path / "base").save_pretrained(tmp_path / "base")
    require_the_same(model, tmp_path)


@pytest.mark.parametrize("settings", [IA3Config(), PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM")])
def test_other_methods_are_refused_by_name(settings, tmp_path):
    trained(llama, tmp_path, settings)
    with pytest.raises(InputError, match=f"found '{settings.peft_type.value}'"):
        convert(tmp_path / "adapter", tmp_path / "out", to="hf")


def test_ranks_hold_the_same_bits_as_one_folder(tmp_path):
    """The sizes put the ranks' edges inside tiles, and a single key head is on every rank."""
    sizes = {"hidden_size": 200, "intermediate_size": 2120, "num_key_value_heads": 1, "num_hidden_layers": 1}
    settings = LoraConfig(r=37, use_dora=True, target_modules="all-linear")
    trained(lambda: llama(**sizes), tmp_path, settings)
    convert(tmp_path / "adapter", tmp_path / "merged", to="hf")
    convert(tmp_path / "merged", tmp_path / "through", tp=4)
    for file in convert(tmp_path / "adapter", tmp_path / "straight", tp=4).files:
        assert (tmp_path / "straight" / file).read_bytes() == (tmp_path / "through" / file).read_bytes()


def test_an_adapter_on_single_experts_as_older_releases_saved_it(tmp_path):
    golden("families/mixtral")().save_pretrained(tmp_path / "base")
    name = "model.layers.0.block_sparse_moe.experts.1.w3"
    weight = load_file(tmp_path / "base/model.safetensors")[f"{name}.weight"]
    a, b = torch.randn(2, weight.shape[1]), torch.randn(weight.shape[0], 2)
    LoraConfig(r=2, lora_alpha=6, target_modules=[name]).save_pretrained(tmp_path / "adapter")
    factors = {f"base_model.model.{name}.lora_{part}.weight": each for part, each in zip("AB", (a, b), strict=True)}
    torch.save(factors, tmp_path / "adapter/adapter_model.bin")
    convert(tmp_path / "adapter", tmp_path / "out", to="hf", base=tmp_path / "base", dtype="float32")
    merged = load_file(tmp_path / "out/model.safetensors")[f"{name}.weight"]
    assert torch.allclose(merged, weight.float() + 3 * b @ a, atol=1e-5)


def test_a_weight_that_transformers_cuts_as_it_loads(tmp_path):
    def make():
        return transformers.NomicBertModel(transformers.NomicBertConfig(**SIZES, intermediate_size=48))

    model = trained(make, tmp_path, on("q_proj", "v_proj", use_dora=True))
    require_the_same(model, tmp_path)
    assert any("Wqkv" in name for name in load_file(tmp_path / "out/model.safetensors"))


def test_an_unknown_architecture_is_merged_and_an_assumed_tie_is_stated(tmp_path):
    model = trained(tied, tmp_path, on("q_proj", "embed_tokens"))
    config = tmp_path / "base/config.json"
    config.write_text(config.read_text().replace("LlamaFor", "NovelFor"))
    require_the_same(model, tmp_path)
    (warning,) = convert(tmp_path / "adapter", to="hf", dry_run=True).warnings
    assert "assumes that lm_head.weight is tied to model.embed_tokens.weight" in warning


def test_every_tie_of_a_masked_model_is_written_out(tmp_path):
    require_the_same(
        trained(
            lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)), tmp_path, on("word_embeddings")
        ),
        tmp_path,
    )


def test_an_encoder_decoder_is_merged_but_never_untied(tmp_path):
    def make():
        return transformers.T5ForConditionalGeneration(transformers.T5Config(**SIZES, d_ff=48, d_kv=8))

    inputs = {"input_ids": TOKENS, "decoder_input_ids": TOKENS}
    model = trained(make, tmp_path / "a", on("q", "wo"))
    require_the_same(model, tmp_path / "a", inputs)
    trained(make, tmp_path / "b", on("lm_head"))
    with pytest.raises(InputError, match="cannot be untied"):
        convert(tmp_path / "b/adapter", tmp_path / "b/out", to="hf")


@sweep
@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("family", sorted(case.name for case in (GOLDEN / "families").iterdir() if case.is_dir()))
def test_every_linear_layer_and_expert_of_a_family(family, head, tmp_path):
    make = golden(f"families/{family}")
    model = make()
    kinds = torch.nn.Linear | transformers.Conv1D
    modules = [name for name, each in model.named_modules() if isinstance(each, kinds)]
    modules = [name for name in modules if head or model.get_submodule(name) is not model.get_output_embeddings()]
    modules = [name for name in modules if not name.endswith(("out_proj", "router"))]  # peft refuses some of these.
    packed = [name for name, each in model.named_parameters() if each.ndim == 3 and "expert" in name]
    require_the_same(trained(make, tmp_path, on(*modules, target_parameters=packed or None)), tmp_path)
