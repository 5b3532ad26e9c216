"""What a golden covers, what it admits to missing, and files that are not usable as one."""

import json
import math
import shutil
from pathlib import Path
from random import Random

import pytest
import torch
from folder_tools import GOLDEN, config_of, rewrite, source_of, variant
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from weightsmith import verify
from weightsmith.checkpoint.config import Config
from weightsmith.conversion.api import convert
from weightsmith.reference.registry import Registry
from weightsmith.reference.seeded import multipliers, random_bits
from weightsmith.reference.settings import Settings
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.expectations import BLOCK_SKETCH, LOGITS_SKETCH
from weightsmith.verification.evidence.fingerprints import fingerprint_shape, summarise
from weightsmith.verification.evidence.prompt import DEFAULT_TOKENS
from weightsmith.verification.record import record_golden

EXPERT = "model.layers.2.mlp.experts.{}.up_proj.weight"


def test_rows_that_no_token_reads_are_covered_by_our_golden_and_listed_with_logits(tmp_path):
    expected = load_file(GOLDEN / "qwen3-moe/expected.safetensors")
    ids = expected["input_ids"][0, :2].clone()
    save_file({"input_ids": ids, "logits": expected["logits"][0, :2].clone()}, tmp_path / "logits")
    record_golden(source_of("qwen3-moe"), tmp_path / "ours", tokens=ids.tolist())
    idle = min(set(range(12)) - set(load_file(tmp_path / "ours")["experts/2.moe"].flatten().tolist()))
    for name in (EXPERT.format(idle), "model.embed_tokens.weight"):
        folder = variant("qwen3-moe", tmp_path / name, lambda t, name=name: t[name][39].neg_())
        ours, logits = (verify(folder, golden=tmp_path / golden) for golden in ("ours", "logits"))
        assert (ours.verdict, ours.findings[0].tensor, ours.unexercised) == ("fail", name, ())
        assert logits.verdict == "pass"
        assert f"layer 2: experts {idle}" in logits.unexercised[1]
        assert "328 of 330 embedding rows" in logits.unexercised[3]
        assert verify(folder, golden=tmp_path / "logits", source=source_of("qwen3-moe")).verdict == "fail"
        rewrite(folder / "model.safetensors", lambda t, name=name: t[name][39].fill_(torch.inf))
        assert verify(folder, golden=tmp_path / "logits").suspects[0]["tensor"] == name


@pytest.mark.usefixtures("verdict_only")
def test_logprobs_may_give_only_the_best_tokens(tmp_path, workshop):
    expected = load_file(GOLDEN / "qwen2/expected.safetensors")
    logprobs = expected["logits"].log_softmax(-1)
    logprobs[logprobs < logprobs.topk(5).values[..., -1:]] = -torch.inf
    logprobs[:, 0] = -torch.inf
    save_file({"input_ids": expected["input_ids"], "logprobs": logprobs}, tmp_path / "golden", {"oracle": "an engine"})
    report = verify(source_of("qwen2"), golden=tmp_path / "golden")
    assert (report.verdict, report.oracle, report.tolerance) == ("pass", "an engine", 1e-4)
    assert any("2 of 60 positions" in line for line in report.unexercised)
    wrong = workshop.copy("qwen2", lambda t: t["model.norm.weight"].mul_(2))
    assert verify(wrong, golden=tmp_path / "golden", layout="vllm").verdict == "fail"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.pop("input_ids"), "no input_ids"),
        (lambda t: t.pop("logits"), "neither logits nor logprobs"),
        (lambda t: t["logits"].fill_(-torch.inf), "nothing finite"),
        (lambda t: t["logits"][1, 4, 2].fill_(torch.nan), "NaN"),
        (lambda t: t.update(logits=t["logits"][:, 1:].contiguous()), r"expected floats \[2, 32"),
        (lambda t: t.update(logits=t["logits"][..., 1:].contiguous()), "another model's golden: its logits are 299"),
        (lambda t: t.update({"hidden.2": t["hidden.1"].clone()}), "another model's golden"),
        (lambda t: t["input_ids"][0, 0].fill_(300), "outside the vocabulary"),
        (lambda t: t.update(attention_mask=torch.zeros(2, 32)), "padding"),
    ],
)
def test_unusable_outside_goldens_are_refused(tmp_path, edit, message):
    tensors = {name: values.clone() for name, values in load_file(GOLDEN / "llama/expected.safetensors").items()}
    edit(tensors)
    save_file(tensors, tmp_path / "golden")
    with pytest.raises(InputError, match=message):
        verify(source_of("llama"), golden=tmp_path / "golden")


def test_our_golden_is_refused_when_foreign_newer_or_damaged(tmp_path, workshop):
    with pytest.raises(InputError, match="another model's golden"):
        verify(source_of("qwen2"), golden=workshop.golden("llama"))
    with safe_open(workshop.golden("llama"), "pt") as file:
        facts = json.loads(file.metadata()["weightsmith"])
    assert facts["oracle"].startswith("transformers")
    for changes, dropped, message in [
        ({"format": 3}, [], "upgrade"),
        ({}, ["checksum"], "checksum"),
        ({"format": 1}, ["checksum", "weight/model.norm.weight"], "missing"),
        ({"format": 1}, ["checksum", "sketch/head"], "no logits"),
    ]:
        tensors = {name: values for name, values in load_file(workshop.golden("llama")).items() if name not in dropped}
        save_file(tensors, tmp_path / "golden", {"weightsmith": json.dumps(facts | changes)})
        with pytest.raises(InputError, match=message):
            verify(source_of("llama"), golden=tmp_path / "golden")


def test_a_flipped_bit_in_a_golden_never_blames_the_folder(tmp_path, workshop):
    data, random = workshop.golden("llama").read_bytes(), Random(0)
    header = 8 + int.from_bytes(data[:8], "little")
    for at in [*random.sample(range(8, header - 8), 60), *random.sample(range(header, len(data)), 60)]:
        (tmp_path / "golden").write_bytes(data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :])
        with pytest.raises(InputError, match="golden"):
            verify(source_of("llama"), golden=tmp_path / "golden")


def test_recording_is_repeatable_and_replaces_only_goldens(tmp_path):
    source = variant("mimo", tmp_path / "source")
    first, second = (Path(record_golden(source, tmp_path / name, tokens=8).file).read_bytes() for name in "ab")
    assert first == second
    with pytest.raises(InputError, match="not a golden"):
        record_golden(source, source / "new/../model.safetensors")
    with pytest.raises(InputError, match="not a golden of ours"):
        record_golden(source, shutil.copy(GOLDEN / "mimo/expected.safetensors", tmp_path))
    rewrite(source / "model.safetensors", lambda t: t["lm_head.weight"][3].fill_(torch.nan))
    with pytest.raises(InputError, match=r"NaN or infinity in lm_head\.weight"):
        record_golden(source, tmp_path / "a", tokens=8)


def test_the_random_numbers_are_splitmix64s_published_ones():
    assert random_bits(3, 1234567).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_fingerprints_are_their_definition_whatever_the_slicing():
    """Committed goldens depend on these numbers: u . block . v for two pairs of vectors, and the norm."""
    cpu, values = torch.device("cpu"), torch.randn(300, 70, generator=torch.Generator().manual_seed(0))
    terms = [values * torch.outer(multipliers(300, 10 + k, cpu), multipliers(70, 20 + k, cpu)) for k in (0, 1)]
    expected = [[a.sum(), b.sum(), w.norm()] for a, b, w in zip(*(x.split(128) for x in (*terms, values)), strict=True)]
    weight = Weight("w", (300, 70))
    found = torch.cat([summarise(weight, 0, values[:128]), summarise(weight, 128, values[128:])])
    torch.testing.assert_close(found, torch.tensor(expected), rtol=0, atol=2e-4)


LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
STEP = {"hidden_size": 4096, "vocab_size": 128896, "num_hidden_layers": 45, "intermediate_size": 11264}
STEP |= {"num_attention_heads": 96, "num_attention_groups": 8, "head_dim": 128, "attention_other_setting": None}
STEP |= {"moe_num_experts": 288, "moe_top_k": 8, "moe_intermediate_size": 1280, "share_expert_dim": 1280}
STEP |= {"moe_layers_enum": list(range(3, 45)), "layer_types": "full_attention", "rope_theta": 1e4}
STEP |= dict.fromkeys(["partial_rotary_factors", "swiglu_limits", "swiglu_limits_shared"])


@pytest.mark.parametrize(
    ("config", "components", "most"),
    [
        (config_of(source_of("llama")) | LLAMA_8B, 1, 16e6),
        (config_of(source_of("step3p5")) | STEP, 3, 48e6),
        ({"architectures": ["AliceAIForCausalLM"]}, 3, 48e6),
    ],
)
def test_goldens_of_real_geometries_are_small(config, components, most):
    """A quantised weight has up to three fingerprints. The formula is checked against a real file below."""
    assert golden_size(config, components) < most


def test_the_size_formula_bounds_a_real_file(tmp_path):
    size = record_golden(source_of("step3p5"), tmp_path / "golden").size
    assert size < golden_size(config_of(source_of("step3p5")), 1) < 1.5 * size


def golden_size(raw, components):
    config = Config.of(raw, Path("config.json"))
    model = Registry().families[config.architecture].build(Settings(config))
    weights = sum(
        4 * math.prod(fingerprint_shape(weight)) + 8 * weight.copies + 500 for weight in model.weights.values()
    )
    per_token = len(model.steps) * (BLOCK_SKETCH + 1 + 5) + LOGITS_SKETCH + 3
    if any(step.draft for step in model.steps):  # Its logits, and the state that it starts from.
        per_token += LOGITS_SKETCH + 3 + raw["hidden_size"]
    return components * weights + 4 * DEFAULT_TOKENS * per_token


@pytest.fixture
def with_tokenizer(tmp_path):
    source = variant("llama", tmp_path / "source")
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.enable_truncation(4)
    tokenizer.save(str(source / "tokenizer.json"))
    (source / "tokenizer_config.json").write_text('{"eos_token": "a", "chat_template": "{{ messages }}"}')
    (source / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    convert(source, tmp_path / "out")
    return tmp_path / "out"


def test_text_goes_through_the_tokenizer(with_tokenizer, workshop):
    report = verify(with_tokenizer)
    assert (report.tokens, report.prompt[:14]) == (DEFAULT_TOKENS, "The ferry left")
    assert verify(with_tokenizer, prompt="<b>hi").tokens == 6
    for options, message in [({"prompt": ""}, "0 tokens"), ({"tokens": [1, 300]}, "token id 300")]:
        with pytest.raises(InputError, match=message):
            verify(with_tokenizer, **options)
    with pytest.raises(InputError, match="no tokenizer"):
        verify(workshop.converted("llama", "vllm", 1), prompt="hi")


@pytest.mark.parametrize(
    ("files", "faults"),
    [
        ({"generation_config.json": '{"eos_token_id": 2}'}, ["stop_tokens"]),
        ({"generation_config.json": None}, ["stop_tokens"]),
        ({"tokenizer.json": None}, ["tokenizer"]),
        ({"tokenizer_config.json": '{"eos_token": "a"}'}, ["chat_template"]),
        ({"chat_template.jinja": "{{ other }}"}, ["chat_template"]),
        ({"tokenizer_config.json": '{\n"eos_token":"a"}', "chat_template.jinja": "{{ messages }}"}, []),
    ],
)
def test_side_files_are_compared_by_meaning(with_tokenizer, files, faults):
    for name, text in files.items():
        (with_tokenizer / name).unlink() if text is None else (with_tokenizer / name).write_text(text)
    report = verify(with_tokenizer, tokens=4)
    assert [(finding.tensor, finding.fault) for finding in report.findings] == list(zip(files, faults, strict=False))


def test_a_bias_that_the_config_does_not_mention_may_not_vanish(tmp_path, workshop):
    bias = "model.layers.0.self_attn.q_proj.bias"
    source = variant("llama", tmp_path, lambda t: t.update({bias: torch.ones(128)}))
    report = verify(workshop.copy("llama"), source=source, layout="vllm", tokens=4)
    assert report.suspects == [{"tensor": bias, "fault": "dropped", "confirmed": False}]
