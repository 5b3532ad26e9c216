import json

import pytest
import torch
import transformers
from folder_tools import config_of, load, snapshot, source_of

from weightsmith import InputError, convert, synth, verify

SMALL = {"hidden_size": 64, "intermediate_size": 48, "vocab_size": 90, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "dtype": "float32"}


def written(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path / "config.json"


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("Llama", {"attention_bias": True, "mlp_bias": True}),
        ("Mistral", {"tie_word_embeddings": True}),
        ("Qwen2", {}),
        ("Qwen3", {"attention_bias": True}),
        (
            "Qwen3Moe",
            {"num_experts": 11, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "decoder_sparse_step": 2},
        ),
    ],
)
def test_transformers_loads_it_whole_with_activations_of_order_one(tmp_path, family, changes):
    kind = getattr(transformers, f"{family}ForCausalLM")
    kind.config_class(architectures=[kind.__name__], **SMALL | changes).save_pretrained(tmp_path)
    out = synth(tmp_path / "config.json", tmp_path / "out").out
    model, loading = kind.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values())
    result = model(torch.arange(40)[None], output_hidden_states=True)
    assert all(0.3 < values.std() < 3 for values in (result.logits, *result.hidden_states[1:]))


@pytest.mark.parametrize(("case", "forms"), [("mimo", ()), ("plamo2", ()), ("step3p5-per-expert", ["per_expert"])])
def test_it_has_the_published_names_shapes_and_dtypes(tmp_path, case, forms):
    folders = (synth(source_of(case), tmp_path / "out", forms=forms).out, source_of(case))
    made, real = ({name: (t.shape, t.dtype) for name, t in load(folder).items()} for folder in folders)
    assert made == real


# Between them, each row of each family's config table takes a value that its golden case does not have.
BRANCHES = [
    ("plamo2", {"torch_dtype": "bfloat16", "tie_word_embeddings": False, "vocab_size": 70}, ["long_head"]),
    ("plamo2", {"mamba_step": 3, "num_key_value_heads": 1, "full_attention_idx": None, "mamba_d_conv": 2}, []),
    ("plamo2", {"mamba_step": 9, "num_hidden_layers": 3, "rms_norm_eps": 1e-4}, []),
    ("plamo2", {"mamba_enabled": False, "num_hidden_layers": 2, "tie_word_embeddings": None}, []),
    ("plamo2", {"hidden_size": 1280, "num_hidden_layers": 1, "mamba_step": 2, "hidden_size_per_head": 8}, []),
    ("plamo2", {"hidden_size": 1280, "num_hidden_layers": 2, "mamba_d_state": 5, "hidden_size_per_head": 8}, []),
    ("mimo", {"tie_word_embeddings": True, "num_key_value_heads": None, "head_dim": None}, []),
    ("mimo", {"num_nextn_predict_layers": 2, "head_dim": 16, "num_hidden_layers": 1}, []),
    ("step3p5", {"use_head_wise_attn_gate": False, "attention_other_setting": None, "moe_layers_enum": "0,3"}, []),
    ("step3p5", {"rope_theta": 500.0, "partial_rotary_factors": None, "yarn_only_types": None}, ["per_expert"]),
    ("step3p5", {"sliding_window": None, "swiglu_limits": None, "rope_scaling": None, "moe_num_experts": 11}, []),
    (
        "step3p5",
        {
            "attention_other_setting": {
                "attention_type": "full_attention",
                "num_attention_heads": 8,
                "num_attention_groups": 4,
                "head_dim": 16,
            }
        },
        [],
    ),
    ("aliceai", {"layer_types": None, "block_attn_res_block_size": 1, "num_hidden_layers": 4}, ["per_expert"]),
    ("aliceai", {"block_attn_res_block_size": 9, "linear_conv_kernel_dim": 2}, ["flat_conv", "nested_decay"]),
    ("qwen3-moe", {"norm_topk_prob": False, "mlp_only_layers": [], "tie_word_embeddings": True}, ["packed"]),
]


@pytest.mark.parametrize(("case", "changes", "forms"), BRANCHES)
def test_other_config_branches_convert_verify_and_come_back(tmp_path, case, changes, forms):
    source = synth(written(tmp_path, config_of(source_of(case)) | changes), tmp_path / "source", forms=forms).out
    other = {"plamo2": [("vllm-0.8", 1)], "mimo": [("vllm-mtp", 1)]}.get(case, [])
    for layout, ranks in [("vllm", 2), *other]:
        out = convert(source, tmp_path / layout, to=layout, tp=ranks).out
        report = verify(out, tokens=20)
        assert report.verdict == "pass", report.findings
        back, stored = load(convert(out, tmp_path / "back", to="hf", overwrite=True).out), load(source)
        if "long_head" in forms:
            stored["lm_head.weight"][70:] = 0
        torch.testing.assert_close(back, {name: stored[name] for name in back}, rtol=0, atol=3e-7)


def test_the_seed_alone_decides_the_bytes(tmp_path):
    first, again, other = (synth(source_of("llama"), tmp_path / str(n), seed=s).out for n, s in enumerate([1, 1, 2]))
    assert snapshot(first) == snapshot(again)
    assert not any(torch.equal(tensor, load(other)[name]) for name, tensor in load(first).items())


def test_an_unknown_form_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no form 'stacked'.*per_expert"):
        synth(source_of("step3p5"), tmp_path / "out", forms=["stacked"])


def test_a_model_without_its_optional_draft(tmp_path):
    config = written(tmp_path, config_of(source_of("mimo")) | {"num_nextn_predict_layers": 0})
    assert load(synth(config, tmp_path / "out").out).keys() == {n for n in load(source_of("mimo")) if "mtp" not in n}
