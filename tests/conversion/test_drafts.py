"""Sources with and without draft layers, and the configs that announce them."""

import pytest
import torch
from folder_tools import GOLDEN, config_of, load, save

from weightsmith import InputError, convert

DRAFTS = {"deepseek-v3": "model.layers.2.", "glm4-moe": "model.layers.2.", "qwen3-next": "mtp.", "qwen3.5": "mtp."}


def without(case, folder, *prefixes):
    source = GOLDEN / "families" / case / "source"
    kept = {name: tensor for name, tensor in load(source).items() if not name.startswith(prefixes)}
    return save(folder, kept, config_of(source))


@pytest.mark.parametrize("case", DRAFTS)
def test_a_source_that_lost_its_draft_converts_and_comes_back_without_announcing_it(tmp_path, case):
    source = without(case, tmp_path / "source", DRAFTS[case])
    with pytest.raises(InputError, match="the source lacks the draft's tensors"):
        convert(source, to="vllm-mtp", dry_run=True)
    config = config_of(convert(convert(source, tmp_path / "out").out, tmp_path / "back", to="hf").out)
    text = config.get("text_config", config)
    assert not text.get("num_nextn_predict_layers") and not text.get("mtp_num_hidden_layers")


def test_a_draft_with_no_embedding_or_head_takes_the_main_models(tmp_path):
    source = without("glm4-moe", tmp_path / "source", "model.layers.2.embed_tokens", "model.layers.2.shared_head.head")
    main, draft = load(source), load(convert(source, tmp_path / "out", to="vllm-mtp").out)
    assert torch.equal(draft["model.embed_tokens.weight"][:150], main["model.embed_tokens.weight"])
    assert torch.equal(draft["model.layers.2.shared_head.head.weight"][:150], main["lm_head.weight"])


def test_a_dense_draft_is_served_with_its_models_expert_parallelism():
    assert convert(GOLDEN / "step3p5/source", to="vllm-mtp", tp=2, ep=True, dry_run=True).ep
    with pytest.raises(InputError, match="this model has none"):
        convert(GOLDEN / "mimo/source", to="vllm-mtp", tp=2, ep=True, dry_run=True)
