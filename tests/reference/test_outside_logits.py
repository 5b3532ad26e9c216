"""The references against logits that other implementations computed."""

import json

import pytest
import torch
import transformers
from folder_tools import GOLDEN, load, save, source_of, variant
from safetensors.torch import save_file

from weightsmith import verify
from weightsmith.support.errors import InputError

CASES = sorted(path.parent.name for path in GOLDEN.glob("*/expected.safetensors"))
SMALL = {"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 50}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
MOE = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 4 + [2.5] * 4, "long_factor": [9.0] * 8}
LONGROPE |= {"original_max_position_embeddings": 24}
SLIDING_FIRST = {"layer_types": ["sliding_attention", "full_attention"]}

BRANCHES = [
    ("Llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 8}),
    ("Llama", {"tie_word_embeddings": True, "num_key_value_heads": None, "sliding_window": 4}),
    ("Llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    ("Llama", {"rope_parameters": LLAMA3 | {"rope_theta": 500.0}, "max_position_embeddings": 32}),
    ("Llama", {"rope_scaling": YARN}),
    ("Llama", {"rope_scaling": YARN | {"attention_factor": 1.7, "beta_fast": 2, "beta_slow": 0.1}}),
    ("Llama", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}}),
    ("Llama", {"rope_scaling": YARN | {"factor": None}, "max_position_embeddings": 96}),
    ("Llama", {"rope_scaling": {"type": "yarn", "factor": 2.0}, "max_position_embeddings": 64}),
    ("Llama", {"rope_scaling": YARN | {"truncate": None, "beta_slow": 0.3}}),
    ("Llama", {"rope_scaling": YARN | {"attn_factor": 0.5}}),
    ("Llama", {"rope_scaling": DYNAMIC, "max_position_embeddings": 24}),
    ("Llama", {"rope_scaling": LONGROPE, "max_position_embeddings": 96}),
    ("Llama", {"rope_scaling": YARN, "rope_parameters": YARN | {"rope_theta": 50.0}}),
    ("Qwen2", {"dual_chunk_attention_config": {"chunk_size": 32, "local_size": 8}}),
    ("Mistral", {"sliding_window": 5}),
    ("Mistral", {"sliding_window": None}),
    ("Mistral", {"sliding_window": 5, "head_dim": 16} | SLIDING_FIRST),
    ("Qwen2", WINDOW | {"max_window_layers": 1}),
    ("Qwen2", WINDOW),
    ("Qwen2", WINDOW | SLIDING_FIRST),
    ("Qwen2", {"sliding_window": 5, "max_window_layers": 0, "tie_word_embeddings": True}),
    ("Qwen3", {}),
    ("Qwen3", WINDOW | {"max_window_layers": 0, "attention_bias": True, "head_dim": 8}),
    ("Qwen3Moe", MOE | WINDOW | {"decoder_sparse_step": 2}),
    ("Qwen3Moe", MOE | {"norm_topk_prob": True, "mlp_only_layers": [0], "attention_bias": True}),
]


def transformers_case(folder, family, changes):
    """A checkpoint whose config has only the keys given, and the golden that transformers computes for it."""
    config = SMALL | changes | {"architectures": [f"{family}ForCausalLM"]}
    config["model_type"] = getattr(transformers, f"{family}Config").model_type
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)).eval()
    ids = torch.randint(0, 50, (2, 24))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float("norm" in name), 0.2)
        save_file({"input_ids": ids, "logits": model(ids).logits}, folder.parent / "golden.safetensors")
    return save(folder, model.state_dict(), config), folder.parent / "golden.safetensors"


@pytest.mark.parametrize("case", CASES)
def test_each_source_gives_its_expected_logits_and_states(case):
    report = verify(source_of(case), golden=GOLDEN / case / "expected.safetensors")
    assert (report.verdict, report.findings) == ("pass", ())
    assert len(report.blocks) > 2
    assert max(block.error for block in report.blocks) < 2e-5


@pytest.mark.parametrize(("family", "changes"), BRANCHES)
def test_config_branches_agree_with_transformers(tmp_path, family, changes):
    folder, golden = transformers_case(tmp_path / "model", family, changes)
    report = verify(folder, golden=golden)
    assert (report.verdict, report.findings) == ("pass", ())


@pytest.mark.parametrize(
    ("case", "change", "key"),
    [
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"rope_scaling": {"rope_type": "proportional"}}, "rope_type"),
        ("llama", {"rope_scaling": LONGROPE}, "short_factor"),
        ("llama", {"rope_theta": 1e300}, "rope_theta"),
        ("llama", {"rope_scaling": YARN | {"beta_fast": 1e300}}, "beta_fast"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen2", {"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ("qwen2", {"num_attention_heads": 3}, "num_attention_heads"),
        ("mimo", {"qk_norm": True}, "qk_norm"),
        ("plamo2", {"image_token_id": 0}, "image_token_id"),
        ("step3p5", {"moe_router_activation": "tanh"}, "moe_router_activation"),
        ("step3p5", {"swiglu_limits_shared": [1e308] * 5}, "swiglu_limits_shared"),
        ("step3p5", {"query_pre_attn_scalar": 3}, "query_pre_attn_scalar"),
        ("step3p5", {"per_layer_config": {"1": {"sliding_window": 3}}}, "per_layer_config"),
        ("step3p5", {"rope_scaling": None, "rope_parameters": YARN}, "rope_scaling"),
        ("step3p5", {"partial_rotary_factors": None, "partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("aliceai", {"block_attn_res_block_size": None}, "block_attn_res_block_size"),
        ("aliceai", {"kda_allow_negative_eigenvalues": True}, "kda_allow_negative_eigenvalues"),
        ("aliceai", {"block_attn_res_block_size": True}, "block_attn_res_block_size"),
    ],
)
def test_unimplemented_or_senseless_values_are_refused_by_name(tmp_path, case, change, key):
    with pytest.raises(InputError, match=key):
        verify(variant(case, tmp_path, **change), golden=GOLDEN / case / "expected.safetensors")


def test_aliceai_in_its_other_spellings(tmp_path):
    def respell(tensors):
        for name in list(tensors):
            if name.endswith("a_log_bias"):
                tensors[name] = tensors[name].view(1, 1, -1, 1)
            elif name.endswith("conv1d.weight"):
                tensors[name] = tensors[name][:, 0]
            elif name.endswith("experts.gate_up_proj"):
                at = name.removesuffix("gate_up_proj")
                for e, (both, down) in enumerate(zip(tensors.pop(name), tensors.pop(f"{at}down_proj"), strict=True)):
                    tensors[f"{at}{e}.gate_proj.weight"], tensors[f"{at}{e}.up_proj.weight"] = both.chunk(2)
                    tensors[f"{at}{e}.down_proj.weight"] = down

    assert (
        verify(variant("aliceai", tmp_path, respell), golden=GOLDEN / "aliceai/expected.safetensors").verdict == "pass"
    )


def test_torchtitan_rotates_adjacent_pairs(tmp_path):
    names = {
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
        "embed_tokens": "tok_embeddings",
    }
    names |= {f"self_attn.{part}_proj": f"attention.w{part}" for part in "qkvo"}
    names |= {"mlp.gate_proj": "feed_forward.w1", "mlp.down_proj": "feed_forward.w2", "mlp.up_proj": "feed_forward.w3"}

    def trained(permute):
        tensors = {"optimizer.state.0.exp_avg": torch.ones(3)}
        for name, tensor in load(source_of("llama")).items():
            if permute and ("q_proj" in name or "k_proj" in name):
                first, second = tensor.view(-1, 32, 96).chunk(2, 1)
                tensor = torch.stack([first, second], 2).reshape(tensor.shape)
            old = next((old for old in names if old in name), "")
            tensors[name.removeprefix("model.").replace(old, names.get(old, ""))] = tensor
        options = {"golden": GOLDEN / "llama/expected.safetensors", "config": source_of("llama") / "config.json"}
        return verify(save(tmp_path / str(permute), tensors), layout="torchtitan", **options)

    assert trained(permute=True).verdict == "pass"
    forgotten = trained(permute=False).findings[0]
    assert (forgotten.tensor, forgotten.fault) == ("layers.0.attention.wq.weight", "rope_permutation")
