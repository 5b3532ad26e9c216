"""Configs that llama.cpp would load and then compute otherwise, going by its source, and their nearest that it runs."""

import json
from pathlib import Path

import pytest

from weightsmith import InputError
from weightsmith.checkpoint.config import Config
from weightsmith.plan.survey import unroll
from weightsmith.recipe.library import recipe_in, require_family

CASES = Path(__file__).parents[2] / "golden/gguf"
YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256}
SLIDING, FULL = "sliding_attention", "full_attention"


def warnings_of(case, changes):
    path = CASES / case / "source/config.json"
    raw = json.loads(path.read_text())
    raw.get("text_config", raw).update(changes)
    config = Config.of(raw, path)
    return unroll(recipe_in(require_family(config), "gguf"), config, ())[0].warnings


@pytest.mark.parametrize(
    ("case", "changes", "reason"),
    [
        ("llama", {"hidden_act": "gelu"}, "always uses silu"),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, "type dynamic"),
        ("llama", {"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast"),
        ("llama", {"rope_scaling": YARN | {"attention_factor": 1}}, "attention_factor"),
        ("llama", {"rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 1}}, "mscale"),
        ("llama", {"partial_rotary_factor": 0.5}, "whole heads"),
        ("mistral", {"sliding_window": 512}, "max_position_embeddings 512"),
        ("mixtral", {"sliding_window": 512}, "sliding window"),
        ("phi3", {"sliding_window": 512}, "sliding window"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, "sliding window"),
        ("qwen2", {"head_dim": 32}, "needs heads of"),
        ("qwen3", {"attention_bias": True}, "no bias"),
        ("qwen3", {"rope_scaling": {"rope_type": "llama3"}}, "type llama3"),
        ("qwen3-moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3-moe", {"mlp_only_layers": [0]}, "every layer"),
        ("qwen3-next", {"layer_types": [FULL, "linear_attention", FULL]}, "fixed interval"),
        ("qwen3.5", {"linear_value_head_dim": 32}, "of one size"),
        ("qwen3-vl", {"rope_parameters": {"rope_type": "default", "mrope_section": [12, 2, 2]}}, "would not turn"),
        ("gemma2", {"rope_theta": 5000}, "RoPE base"),
        ("gemma2", {"query_pre_attn_scalar": 16}, "takes it as 32"),
        ("gemma2", {"num_hidden_layers": 46}, "takes it as 16"),
        ("gemma2", {"final_logit_softcapping": None}, "always caps"),
        ("gemma2", {"tie_word_embeddings": False}, "no head"),
        ("gemma3", {"sliding_window_pattern": 3}, "sliding_window_pattern as 6"),
        ("gemma3-vision", {"layer_types": [SLIDING, FULL] * 3}, "last of every 6"),
        ("gemma3-vision", {"rope_parameters": {SLIDING: YARN, FULL: YARN}}, "full attention alone"),
        ("granite", {"logits_scaling": 0}, "multiplier of 0"),
        ("gpt-oss", {"swiglu_limit": 5}, "swiglu_limit"),
        ("gpt-oss", {"layer_types": [FULL, SLIDING]}, "every second layer"),
        ("deepseek-v3", {"rope_interleave": False}, "rope_interleave"),
        ("deepseek-v3", {"rope_scaling": YARN}, "set and equal"),
        ("deepseek-v3", {"num_hidden_layers": 27}, "without q_lora_rank"),
        ("plamo2", {"attention_window_size": 8}, "after 9 tokens"),
        ("plamo2", {"full_attention_idx": [1], "rope_theta": 5000}, "one RoPE base"),
        ("step3p5", {"partial_rotary_factors": [1, 1, 1, 1]}, "half heads"),
        ("step3p5", {"yarn_only_types": [FULL, SLIDING]}, "yarn_only_types"),
        ("step3p5", {"rope_theta": [1, 2, 3, 4]}, "one RoPE base"),
    ],
)
def test_a_config_that_the_engine_would_not_honour_is_refused(case, changes, reason):
    with pytest.raises(InputError, match=reason):
        warnings_of(case, changes)


@pytest.mark.parametrize(
    ("case", "changes", "warning"),
    [
        ("mistral", {"sliding_window": 1024}, None),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 2}, None),
        ("gemma2", {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}, None),
        ("gpt-oss", {"rope_parameters": YARN | {"truncate": False}}, "truncate"),
        ("qwen2-vl", {"rms_norm_eps": 1e-6}, "rms_norm_eps as 0"),
        ("qwen3-vl", {"head_dim": 128, "rope_parameters": {}}, "[61, 62]"),
        ("deepseek-v3", {"rms_norm_eps": 1e-5}, "norms of the latents"),
    ],
)
def test_a_config_that_it_honours_or_nearly_is_taken(case, changes, warning):
    assert [warning in text for text in warnings_of(case, changes)] == [True] * bool(warning)
