"""A state dict goes `--to hf` as `save_pretrained` writes the same model."""

import json

import pytest
import torch
import transformers
from folder_tools import GOLDEN, assert_same_bits, config_of, load
from shrinking import DoesNotShrink, shrink
from trainer_files import save_fsdp, save_zero

from weightsmith import convert, verify
from weightsmith.plan.publishing import by_transformers
from weightsmith.recipe.parts import family_paths, read_family
from weightsmith.support.errors import InputError

BUNDLED = sorted({name for path in family_paths() for name in read_family(path).architectures})
OTHERS = ["llava", "phimoe", "ernie4_5_vl_moe", "jamba", "t5", "bart", "whisper", "nomic_bert", "dbrx", "paligemma"]


def trained(kind, folder):
    """The model's state dict and config, and what `save_pretrained` makes of them."""
    model = shrink(kind, folder)
    return dict(model.state_dict()), config_of(folder), load(folder)


def as_fsdp(folder, state, config):
    return save_fsdp(folder, state, (1,), lambda name, tensor: None, config)


@pytest.mark.parametrize("kind", ["qwen3_moe", "mixtral", "gpt_neox", "qwen2_vl", "nemotron_h", "bloom"])
def test_names_and_ties_are_the_published_ones(tmp_path, monkeypatch, kind):
    state, config, published = trained(kind, tmp_path / "published")
    if kind in ("qwen3_moe", "mixtral"):
        monkeypatch.delattr(by_transformers, "by_transformers")
    out = convert(as_fsdp(tmp_path / "run", state, config), tmp_path / "out", to="hf").out
    assert_same_bits(load(out), published)
    assert verify(out, device="cpu").verdict == "pass"


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [*BUNDLED, *OTHERS])
def test_every_family(tmp_path, kind):
    if kind in BUNDLED and not hasattr(transformers, kind):
        pytest.skip("transformers lacks it")
    try:
        state, config, published = trained(getattr(transformers, kind) if kind in BUNDLED else kind, tmp_path / "hf")
    except DoesNotShrink as error:
        pytest.skip(str(error))
    out = convert(as_fsdp(tmp_path / "run", state, config), tmp_path / "out", to="hf").out
    assert_same_bits(load(out), published)
    assert verify(out, device="cpu").verdict == "pass"


def test_packed_experts_go_straight_to_an_engine(tmp_path):
    state, config, _ = trained("mixtral", tmp_path / "published")
    sources = as_fsdp(tmp_path / "run", state, config), tmp_path / "published"
    assert_same_bits(*(load(convert(each, tmp_path / f"{each.name}-vllm", to="vllm").out) for each in sources))


def test_an_older_release_had_the_published_names_in_memory(tmp_path):
    _, config, published = trained("mixtral", tmp_path / "published")
    assert_same_bits(
        load(convert(as_fsdp(tmp_path / "run", published, config), tmp_path / "out", to="hf").out), published
    )


def test_a_head_that_training_untied(tmp_path):
    state, config = load(GOLDEN / "llama/source"), config_of(GOLDEN / "llama/source") | {"tie_word_embeddings": True}
    state["lm_head.weight"] = state["model.embed_tokens.weight"].clone()
    state["lm_head.weight"][-1, -1] += 1
    run = as_fsdp(tmp_path / "run", state, config)
    with pytest.raises(InputError, match=r"lm_head.weight.*tie_word_embeddings is false"):
        convert(run, tmp_path / "out", to="hf")
    assert not (tmp_path / "out").exists()
    (tmp_path / "untied.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    assert_same_bits(load(convert(run, tmp_path / "out", to="hf", config=tmp_path / "untied.json").out), state)


@pytest.mark.parametrize("stage", [1, 3])
def test_one_frozen_weight_left_out_of_a_model_that_is_not_bundled(tmp_path, stage):
    state, config, _ = trained("bloom", tmp_path / "published")
    frozen = ["transformer.h.0.mlp.dense_h_to_4h.bias"]
    save_zero(tmp_path / "run", state, stage, 2, frozen=frozen, exclude_frozen=True, config=config)
    with pytest.raises(InputError, match=r"(?=.*frozen weights were left out)(?=.*h.0.mlp.dense_h_to_4h.bias)"):
        convert(tmp_path / "run", tmp_path / "out", to="hf")


def test_the_config_of_another_size(tmp_path):
    config = config_of(GOLDEN / "llama/source")
    run = as_fsdp(tmp_path / "run", load(GOLDEN / "llama/source"), config | {"vocab_size": config["vocab_size"] + 1})
    with pytest.raises(InputError, match=r"embed_tokens.weight is \[.*expected"):
        convert(run, tmp_path / "out", to="hf")
    assert "is not a whole" in convert(run, tmp_path / "out", to="hf", from_layout="hf").warnings[-1]


def test_tensors_that_the_model_lacks_are_kept_with_a_warning(tmp_path):
    state = load(GOLDEN / "llama/source") | {"v_head.weight": torch.ones(1, 4)}
    done = convert(as_fsdp(tmp_path / "run", state, config_of(GOLDEN / "llama/source")), tmp_path / "out", to="hf")
    assert "v_head.weight" in done.warnings[-1] and "v_head.weight" in load(done.out)


def test_traced_moves_are_torchs():
    from weightsmith.checkpoint.tensors import MemoryStore, StoredTensor
    from weightsmith.plan.nodes import Source
    from weightsmith.plan.publishing.tracing import traced

    def moves(state):
        x = state["x"]
        return {
            "dealt": torch.stack(x.chunk(3, 1), 2).permute(3, 0, 2, 1).reshape(4, -1)[1:].t(),
            "odd": torch.cat([x[1], x[:, -2]]).contiguous().view(4, 8).unsqueeze(0).unbind(2)[5],
        }

    x = torch.randn(2, 6, 4)
    source = Source(StoredTensor("x", "F32", (2, 6, 4), MemoryStore("x", x.numpy().tobytes()), 0))
    found = {n: torch.tensor(t.values((0,) * len(t.shape), t.shape)) for n, t in traced(moves, {"x": source}).items()}
    assert_same_bits(found, moves({"x": x}))
    assert traced(lambda state: {"x": state["x"] + 1}, {"x": source}) is None
