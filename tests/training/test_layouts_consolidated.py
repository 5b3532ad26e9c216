"""Meta's and Mistral's files at other sizes and rank counts, made from transformers' models."""

import json
import re
import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from tests.folder_tools import assert_same_bits, config_of, load
from tests.training.layout_tools import CASES, assert_gives_logits
from weightsmith import InputError, convert, verify

SIZES = {"hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 60, "rms_norm_eps": 1e-4}
PARAMS = {"dim": 48, "n_layers": 2, "n_heads": 4, "norm_eps": 1e-4}
NAMES = {
    r"^model\.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    r"self_attn\.(.)_proj": r"attention.w\1",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp|block_sparse_moe": "feed_forward",
    "gate_proj": "w1",
    "down_proj": "w2",
    "up_proj": "w3",
}


def published(folder, kind, **settings):
    """A random model's tensors as its publisher holds them, and its logits."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, num_attention_heads=4, initializer_range=0.2, **SIZES, **settings)
    model, ids = AutoModelForCausalLM.from_config(config).eval(), torch.randint(60, (1, 12))
    model.save_pretrained(folder)
    tensors = {}
    for name, tensor in load(folder).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.view(-1, 2, config.head_dim // 2, 48).transpose(1, 2).reshape(-1, 48)
        for old, new in NAMES.items():
            name = re.sub(old, new, name)
        tensors[name] = tensor
    return tensors, {"input_ids": ids, "logits": model(ids).logits.detach()}


@pytest.fixture(scope="module")
def llama_2(tmp_path_factory):
    root = tmp_path_factory.mktemp("llama-2")
    tensors, golden = published(root / "expected", "llama")
    (root / "source").mkdir()
    for rank in range(4):
        own = {"rope.freqs": torch.ones(6)}
        for name, tensor in tensors.items():
            axis = int(name.endswith(("wo.weight", "w2.weight", "tok_embeddings.weight")))
            own[name] = tensor.chunk(4, axis)[rank].clone() if tensor.ndim == 2 else tensor
        torch.save(own, root / f"source/consolidated.{rank:02}.pth")
    (root / "source/params.json").write_text(json.dumps({**PARAMS, "multiple_of": 256, "vocab_size": -1}))
    for folder in ("source", "expected"):
        (root / folder / "tokenizer.model").write_bytes(b"pieces")
    return root, golden


@pytest.fixture
def source(llama_2, tmp_path):
    return shutil.copytree(llama_2[0] / "source", tmp_path / "source")


def test_llama_2_on_four_ranks(llama_2, tmp_path):
    root, golden = llama_2
    done = convert(root / "source", tmp_path / "out", to="hf")
    assert_same_bits(load(done.out), load(root / "expected"))
    assert_gives_logits(done.out, golden)
    report = verify(root / "expected", source=root / "source")
    assert (report.verdict, report.suspects) == ("pass", [])
    assert (done.out / "tokenizer.model").read_bytes() == b"pieces"
    for words in ("Assumed rope_theta = 10000", "Assumed max_position_embeddings", "tokenizer.model is carried"):
        assert any(words in note for note in done.notes)


def test_mixtral_with_a_window(tmp_path):
    settings = {"num_key_value_heads": 2, "head_dim": 10, "sliding_window": 5, "rope_theta": 300.0}
    tensors, golden = published(
        tmp_path / "expected", "mixtral", num_local_experts=11, num_experts_per_tok=3, **settings
    )
    (source := tmp_path / "source").mkdir()
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, source / "consolidated.safetensors")
    params = {**PARAMS, **settings, "hidden_dim": 40, "vocab_size": 60}
    params |= {"n_kv_heads": params.pop("num_key_value_heads"), "moe": {"num_experts": 11, "num_experts_per_tok": 3}}
    (source / "params.json").write_text(json.dumps(params), "utf-8-sig")
    done = convert(source / "consolidated.safetensors", tmp_path / "out", to="hf")
    assert_same_bits(load(done.out), load(tmp_path / "expected"))
    assert_gives_logits(done.out, golden)
    assert verify(tmp_path / "expected", source=source).verdict == "pass"


@pytest.mark.parametrize("lost", [["00"], ["01"], ["03"], ["02", "03"], ["01", "02", "03"]])
def test_a_missing_rank_is_named(source, llama_2, lost):
    for rank in lost:
        (source / f"consolidated.{rank}.pth").unlink()
    for config in (None, llama_2[0] / "expected"):
        with pytest.raises(InputError, match=rf"consolidated\.{lost[0]}\.pth"):
            convert(source, to="hf", config=config, dry_run=True)


def test_one_ranks_file_is_not_the_model(source):
    with pytest.raises(InputError, match=r"4 ranks.*Give the folder"):
        convert(source / "consolidated.00.pth", to="hf", dry_run=True)


@pytest.mark.parametrize(
    "change", [{"norm.weight": torch.zeros(48)}, {"output.weight": torch.zeros(16, 48)}, {"other": torch.zeros(1)}]
)
def test_ranks_of_different_saves_are_refused(source, change):
    torch.save(torch.load(source / "consolidated.02.pth") | change, source / "consolidated.02.pth")
    with pytest.raises(InputError, match=f"{next(iter(change))}.*different steps"):
        convert(source, to="hf", dry_run=True)


def test_scaled_rope_warns_until_a_config_settles_it(tmp_path):
    source, config = CASES / "meta-llama3/source", config_of(CASES / "meta-llama3/expected")
    (warning,) = convert(source, to="hf", dry_run=True).warnings
    assert "Llama 3.2" in warning and "32" in warning
    config["rope_parameters"]["factor"] = 32.0
    (given := tmp_path / "given.json").write_text(json.dumps(config))
    assert not convert(source, to="hf", config=given, dry_run=True).warnings
    given.write_text(json.dumps(config | {"rope_parameters": {"rope_type": "default", "rope_theta": 500_000}}))
    assert "rope_scaling" in convert(source, to="hf", config=given, dry_run=True).warnings[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm_eps": None}, "cannot be derived: norm_eps"),
        ({"n_layers": 1e9}, "cannot be derived: n_layers"),
        ({"rope_theta": None, "sliding_window": 4096}, "cannot be derived: rope_theta"),
        ({"yarn": {"factor": 16}}, "cannot be derived: yarn"),
        ({"moe": {"num_experts": 2, "num_experts_per_tok": 1, "routed_scale": 2}}, "moe.routed_scale"),
        ({"sliding_window": [None, 4]}, "computes the same: sliding_window"),
        ({"vision_encoder": {"hidden_size": 8}}, "computes the same: vision_encoder"),
        ({"use_qk_norm": True}, "computes the same: use_qk_norm"),
    ],
)
def test_params_that_stop_a_run(change, message, tmp_path):
    source = shutil.copytree(CASES / "mistral/source", tmp_path / "source")
    (source / "params.json").write_text(json.dumps(json.loads((source / "params.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        convert(source, to="hf", dry_run=True)


def test_transformers_files_beside_them_come_first(tmp_path):
    both = shutil.copytree(CASES / "mistral/source", tmp_path / "both")
    shutil.copytree(CASES / "mistral/expected", both, dirs_exist_ok=True)
    assert convert(both, to="hf", dry_run=True).from_layout == "hf"


def test_a_head_that_equals_the_embedding_may_be_tied_in_an_export(tmp_path, verdict_only):
    rows = 12_000  # The last of these lie past the part that is sampled on opening.
    tensors, _ = published(tmp_path / "export", "llama", tie_word_embeddings=True)
    embedding = torch.randn(rows, 48)
    save_file(
        load(tmp_path / "export") | {"model.embed_tokens.weight": embedding}, tmp_path / "export/model.safetensors"
    )
    (tmp_path / "export/config.json").write_text(json.dumps(config_of(tmp_path / "export") | {"vocab_size": rows}))
    (source := tmp_path / "source").mkdir()
    (source / "params.json").write_text(json.dumps(PARAMS))
    tensors |= {"tok_embeddings.weight": embedding, "output.weight": embedding.clone()}
    torch.save(tensors, source / "consolidated.00.pth")
    assert verify(tmp_path / "export", source=source).verdict == "pass"
    assert not convert(source, tmp_path / "out", to="hf", config=tmp_path / "export").warnings
    tensors["output.weight"][-1, -1] += 1
    torch.save(tensors, source / "consolidated.00.pth")
    with pytest.raises(InputError, match=r"output\.weight"):
        verify(tmp_path / "export", source=source)
