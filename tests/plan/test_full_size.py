"""Plans at the published models' sizes. The counts are those of their indexes and of vLLM's parameters."""

import json
import math
from dataclasses import replace

import pytest
from folder_tools import config_of, source_of

from weightsmith.checkpoint.config import read_config
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.tensors import FileStore, StoredTensor
from weightsmith.plan.expansion import expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.plan.model import Options, Route
from weightsmith.plan.planner import make_plan
from weightsmith.recipe.library import open_recipe

STEP = config_of(source_of("step3p5")) | {
    "hidden_size": 4096,
    "vocab_size": 128896,
    "intermediate_size": 11264,
    "num_hidden_layers": 45,
    "num_attention_heads": 64,
    "num_attention_groups": 8,
    "head_dim": 128,
    "layer_types": ["full_attention", *["sliding_attention"] * 3] * 12,
    "attention_other_setting": {"attention_type": "sliding_attention", "num_attention_heads": 96},
    "moe_layers_enum": ",".join(map(str, range(3, 45))),
    "moe_num_experts": 288,
    "moe_intermediate_size": 1280,
    "share_expert_dim": 1280,
}
MIMO = {"vocab_size": 151680, "intermediate_size": 11008, "num_hidden_layers": 36, "num_key_value_heads": 8}
PLAMO = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 100000}
PLAMO |= {"num_attention_heads": 16, "num_key_value_heads": 1, "mamba_num_heads": 32}


@pytest.mark.parametrize(
    ("name", "config", "sources", "billions", "targets"),
    [
        ("step3p5-vllm", STEP, 753, 196.96, 576 + 4 * 45),
        ("aliceai-vllm", {}, 1307 - 20, 79.64, 999 + 4 * 12),
        ("mimo-vllm", MIMO, 451 - 16, 7.62, 255 + 4 * 36),
        ("plamo2-vllm-0.8", PLAMO, 218, 1.29, 218),
    ],
)
def test_tensor_counts(tmp_path, name, config, sources, billions, targets):
    (tmp_path / "config.json").write_text(json.dumps(config))
    config, recipe = read_config(tmp_path / "config.json"), open_recipe(name)
    described = expand(recipe, root_scope(recipe, config, "BF16"), "BF16", prefer(lambda _: ()))
    shapes = {name: part.shape for mapping in described.mappings for part in mapping.sources for name in part.names}
    assert len(shapes) == sources
    assert round(sum(map(math.prod, shapes.values())) / 1e9, 2) == billions
    unreadable = {name: StoredTensor(name, "BF16", shape, FileStore("nowhere"), 0) for name, shape in shapes.items()}
    checkpoint = replace(open_checkpoint(source_of("llama")), ranks={Rank(): unreadable}, optional_config=config)
    assert len(make_plan(checkpoint, Route.by(recipe), Options()).outputs) == targets
