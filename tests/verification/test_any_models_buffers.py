"""Saved tensors of a transformers model that are no weights: masks, tables and scalars."""

import shutil

import pytest
import torch
import transformers
from folder_tools import config_of, rewrite, save
from other_models import CAUSAL, build
from safetensors.torch import save_file

from weightsmith import InputError, convert, verify

CODE = """
import torch
from transformers import PretrainedConfig, PreTrainedModel


class MaskedConfig(PretrainedConfig):
    model_type = "masked"


class Masked(PreTrainedModel):
    config_class = MaskedConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed, self.mixer = torch.nn.Embedding(40, 12), torch.nn.Linear(12, 12, False)
        self.mixer.register_buffer("causal_mask", torch.ones(300, 300, dtype=torch.bool))
        self.post_init()

    def forward(self, input_ids, **others):
        mask = self.mixer.causal_mask[: input_ids.shape[1], : input_ids.shape[1]]
        return {"logits": self.mixer(mask.float() @ self.embed(input_ids))}
"""
MASK = "mixer.causal_mask"


@pytest.fixture
def masked(tmp_path):
    seeded = torch.Generator().manual_seed(0)
    tensors = {"embed.weight": torch.randn(40, 12, generator=seeded), MASK: torch.ones(300, 300).tril().bool()}
    tensors["mixer.weight"] = torch.randn(12, 12, generator=seeded)
    places = {"AutoConfig": "masked.MaskedConfig", "AutoModel": "masked.Masked"}
    config = {"architectures": ["Masked"], "model_type": "masked", "vocab_size": 40, "auto_map": places}
    folder = save(tmp_path / "source", tensors, config)
    (folder / "masked.py").write_text(CODE)
    return folder


def copy_with(source, change):
    folder = shutil.copytree(source, source.with_name("copy"), dirs_exist_ok=True)
    rewrite(folder / "model.safetensors", change)
    return folder


@pytest.mark.parametrize("change", [lambda t: t[MASK][299].fill_(False), lambda t: t.pop(MASK)])
def test_a_mask_that_the_model_reads_is_no_leftover(masked, change):
    assert verify(copy_with(masked, len), source=masked, trust_remote_code=True).verdict == "pass"
    report = verify(copy_with(masked, change), source=masked, trust_remote_code=True)
    assert (report.verdict, [finding.tensor for finding in report.findings]) == ("fail", [MASK])


def test_a_missing_table_is_not_taken_for_zeros(masked, tmp_path):
    save_file({"input_ids": torch.arange(5)[None], "logits": torch.rand(1, 5, 12)}, tmp_path / "golden.safetensors")
    folder = copy_with(masked, lambda t: t.pop(MASK))
    with pytest.raises(InputError, match=f"it reads {MASK}, which neither"):
        verify(folder, golden=tmp_path / "golden.safetensors", trust_remote_code=True)


def test_an_export_keeps_a_mask_that_the_model_may_read(masked, tmp_path):
    assert verify(convert(masked, tmp_path / "out", to="hf").out, trust_remote_code=True).verdict == "pass"


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        ("classifier", "bert.embeddings.position_ids", torch.arange(512)[None]),
        ("translator", "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", torch.ones(32, 2)),
    ],
)
def test_saving_again_may_drop_what_transformers_has_no_use_for(kind, name, values, tmp_path):
    source = build(kind, tmp_path / "source")
    rewrite(source / "model.safetensors", lambda tensors: tensors.update({name: values}))
    architecture = config_of(source)["architectures"][0]
    getattr(transformers, architecture).from_pretrained(source).save_pretrained(tmp_path / "saved")
    report = verify(tmp_path / "saved", source=source)
    assert report.verdict == "pass" and any("has no use for them" in warning for warning in report.warnings)


@pytest.fixture
def with_scalars(tmp_path):
    transformers.ApertusForCausalLM(transformers.ApertusConfig(**CAUSAL)).float().save_pretrained(tmp_path / "source")
    scalars = {f"model.layers.{layer}.mlp.act_fn.beta": torch.tensor(0.5123) for layer in (0, 1)}
    rewrite(tmp_path / "source/model.safetensors", lambda tensors: tensors.update(scalars))
    return tmp_path / "source"


def test_a_scalar_may_be_cast_with_the_weights_or_spared(with_scalars, tmp_path):
    out = convert(with_scalars, tmp_path / "out", to="hf", dtype="bfloat16").out
    assert verify(out).verdict == "pass"
    rewrite(out / "model.safetensors", lambda t: t.update({n: torch.tensor(0.5123) for n in t if n.endswith("beta")}))
    (out / "weightsmith.json").unlink()
    assert verify(out, source=with_scalars, dtype="bfloat16").verdict == "pass"


def test_a_binding_moves_the_scalars_with_the_weights(with_scalars, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text("def register(r):\n  r.add_layout('ApertusForCausalLM', 'own', lambda b: b.move('model.', 'n.'))")
    folder = copy_with(with_scalars, lambda t: t.update({n.replace("model.", "n."): t.pop(n) for n in list(t)}))
    assert verify(folder, source=with_scalars, layout="own", plugin=plugin).verdict == "pass"
    rewrite(folder / "model.safetensors", lambda tensors: tensors["n.layers.1.mlp.act_fn.beta"].mul_(2))
    report = verify(folder, source=with_scalars, layout="own", plugin=plugin)
    assert (report.verdict, report.findings[0].tensor) == ("fail", "n.layers.1.mlp.act_fn.beta")
