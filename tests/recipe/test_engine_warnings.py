"""Configs that vLLM reads otherwise than the model's own code does."""

from pathlib import Path

import pytest
from folder_tools import config_of, source_of

from weightsmith import convert
from weightsmith.checkpoint.config import Config
from weightsmith.plan.expansion import expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.recipe.library import recipe_in, require_family

YARN = {"rope_type": "yarn", "factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
MIXED = {"layer_types": ["sliding_attention", "full_attention"], "num_hidden_layers": 2}
MISTRAL, QWEN3 = ({"architectures": [f"{name}ForCausalLM"]} for name in ("Mistral", "Qwen3"))


def warnings(case, changes):
    """A change to None takes the key out."""
    raw = {key: value for key, value in (config_of(source_of(case)) | changes).items() if value is not None}
    config = Config.of(raw, Path("config.json"))
    recipe = recipe_in(require_family(config), "vllm")
    return set(expand(recipe, root_scope(recipe, config, "F32"), "F32", prefer(lambda _: ())).warnings)


@pytest.mark.parametrize(
    ("case", "changes", "expected"),
    [
        ("llama", {"sliding_window": 5}, "every layer a window of 5"),
        ("llama", {"rope_scaling": YARN | {"attn_factor": 0.9}}, "attn_factor"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2, "alpha": 9}}, "alpha"),
        ("llama", {"rope_scaling": {"type": "ntk", "factor": 2}}, "no RoPE of the type ntk"),
        ("llama", MISTRAL | {"llama_4_scaling": {"beta": 0.1}}, "llama_4_scaling"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 64}}, "dual_chunk_attention_config"),
        ("qwen2", QWEN3 | WINDOW | MIXED, "1 of 2 layers have a window"),
        ("qwen3-moe", WINDOW | MIXED, "no layer a window"),
        ("mimo", WINDOW | {"max_window_layers": 1}, "2 of 3 layers have a window"),
        ("step3p5", {"rope_theta": [5e6, 1e4, 2e4, 1e4, 5e6, 1e4]}, "all sliding_attention layers"),
        ("step3p5", {"moe_layers_enum": None}, "experts start at layer 3"),
        ("step3p5", {"need_fp32_gate": None}, "no default for need_fp32_gate"),
        ("step3p5", {"norm_expert_weight": False}, "the authors' code always"),
        ("step3p5", {"use_rope_layers": [True, False] * 3}, "use_rope_layers"),
        ("aliceai", {"block_attn_res_block_size": None}, "4 is assumed"),
        ("aliceai", {"norm_topk_prob": False}, "obey norm_topk_prob"),
        ("aliceai", {"shared_expert_intermediate_size": 0}, "as one more expert"),
    ],
)
def test_a_departure_gets_one_warning(case, changes, expected):
    (added,) = warnings(case, changes) - warnings(case, {})
    assert expected in added


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("llama", {"sliding_window": 10**6}),
        ("llama", MISTRAL | {"sliding_window": 5}),
        ("qwen2", WINDOW | MIXED),
        ("qwen3-moe", WINDOW),
        ("qwen3-moe", MIXED),
        ("mimo", WINDOW | {"max_window_layers": 0, "rope_scaling": {"type": "ntk", "factor": 2}}),
        ("step3p5", {"num_attention_groups": 1, "attention_other_setting": None}),
    ],
)
def test_what_vllm_reads_rightly_gets_none(case, changes):
    assert warnings(case, changes) == warnings(case, {})


@pytest.mark.parametrize(("layout", "version"), [("vllm", "0.26.0"), ("vllm-0.8", "0.8.5")])
def test_plamos_serve_line_ends_with_the_version_that_loads_it(layout, version):
    comment = convert(source_of("plamo2"), "out", to=layout, dry_run=True).serve.partition(" # ")[2]
    assert comment.startswith(f"needs vLLM {version}") and "--" not in comment
